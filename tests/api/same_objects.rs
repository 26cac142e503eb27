//! Random repositories with links, submodules and nested dependencies. However a folder is sent, it
//! must give the objects that the real `helm template` or `kustomize build` gives in a checkout.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;

use crate::repository::Repository;
use crate::shell::exits;
use crate::stub::Stub;
use crate::world::*;

/// Each ConfigMap's data, by its name.
type Objects = BTreeMap<String, Value>;

struct Builder<'a> {
    random: fastrand::Rng,
    main: &'a Repository,
    /// It becomes the submodule `vendor`.
    vendor: &'a Repository,
    chart_repository: &'a str,
    count: usize,
    /// The folders in which `helm dependency build` must run, inner ones first.
    with_dependencies: Vec<String>,
}

impl Builder<'_> {
    fn name(&mut self) -> String {
        self.count += 1;
        format!("n{}", self.count)
    }

    fn write(&self, path: &str, text: &str) {
        match path.strip_prefix("vendor/") {
            Some(path) => self.vendor.0.write(&format!("git/{path}"), text),
            None => self.main.0.write(&format!("git/{path}"), text),
        };
    }

    /// Where what is wanted at `path` is really to be: there, or elsewhere behind a link or two.
    fn place(&mut self, path: &str) -> String {
        if self.random.bool() {
            return path.to_owned();
        }
        let top = self.random.choice(["shared", "deep/er", "vendor/inner"]).unwrap();
        let elsewhere = format!("{top}/{}-{}", self.name(), path.rsplit('/').next().unwrap());
        let (repository, inner) =
            path.strip_prefix("vendor/").map_or((self.main, path), |it| (self.vendor, it));
        let link = repository.0.join("git").join(inner);
        std::fs::create_dir_all(link.parent().unwrap()).unwrap();
        symlink(way(path, &elsewhere), link).unwrap();
        self.place(&elsewhere)
    }

    fn manifests(&mut self, folder: &str, data: &str, depth: usize) {
        for _ in 0..self.random.usize(1..3) {
            let name = self.name();
            let path = self.place(&format!("{folder}/{name}.yaml"));
            let start = format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n");
            self.write(&path, &format!("{start}data:\n  a: {data}\n"));
        }
        if depth > 0 && self.random.bool() {
            let inner = self.place(&format!("{folder}/more"));
            self.manifests(&inner, data, depth - 1);
        }
    }

    fn chart(&mut self, folder: &str, name: &str, depth: usize) {
        let templates = self.place(&format!("{folder}/templates"));
        self.manifests(&templates, r#"{{ print (.Files.Get "files/a.txt") (.Files.Get "files/b.md") .Values.tide | quote }}"#, 1);
        for file in ["files/a.txt", "files/b.md"] {
            let path = self.place(&format!("{folder}/{file}"));
            self.write(&path, &format!("{file} of {name}"));
        }
        self.write(&format!("{folder}/values.yaml"), &format!("tide: {name}"));
        if self.random.bool() {
            self.write(&format!("{folder}/.helmignore"), "*.md\n");
        }
        let mut dependencies = Vec::new();
        for _ in 0..self.random.usize(..=depth) {
            let inner = self.name();
            self.chart(&format!("charts/{inner}"), &inner, depth - 1);
            let repository =
                format!("file://{}", way(&format!("{folder}/x"), &format!("charts/{inner}")));
            dependencies.push(json!({"name": inner, "version": "1.0.0", "repository": repository}));
        }
        if self.random.bool() {
            let alias = self.name();
            dependencies.push(json!({"name": "shop", "alias": alias, "version": "1.0.0", "repository": self.chart_repository}));
        }
        self.with_dependencies.extend((!dependencies.is_empty()).then(|| folder.to_owned()));
        let chart = json!({"apiVersion": "v2", "name": name, "version": "1.0.0", "dependencies": dependencies});
        self.write(&format!("{folder}/Chart.yaml"), &chart.to_string());
    }

    /// kustomize follows a link to a folder, and none to a file outside the kustomization's own.
    fn overlay(&mut self, folder: &str, depth: usize) {
        let name = self.name();
        self.write(&format!("{folder}/own.json"), &config_map(&name, "low").to_string());
        self.write(&format!("{folder}/settings.env"), &format!("tide={name}\n"));
        let mut resources = vec!["own.json".to_owned()];
        for _ in 0..self.random.usize(..=depth) {
            let base = format!("bases/{}", self.name());
            let real = self.place(&base);
            self.overlay(&real, depth - 1);
            resources.push(way(&format!("{folder}/x"), &base));
        }
        let generator = json!({"name": format!("{name}-made"), "envs": ["settings.env"]});
        let kustomization = json!({"resources": resources, "namePrefix": format!("{name}-"), "configMapGenerator": [generator]});
        self.write(&format!("{folder}/kustomization.yaml"), &kustomization.to_string());
    }
}

/// The relative path from beside `from` to `to`.
fn way(from: &str, to: &str) -> String {
    format!("{}{to}", "../".repeat(from.matches('/').count()))
}

fn config_maps_in(yaml: &str) -> Objects {
    let mut reader = landfall_core::manifest::ManifestReader::new(Default::default());
    let objects = reader.values("output", yaml.as_bytes()).unwrap().into_iter();
    objects.map(|it| (text(&it["metadata"]["name"]).to_owned(), it["data"].clone())).collect()
}

#[tokio::test]
async fn a_folder_gives_what_helm_and_kustomize_give_however_it_is_sent() {
    let charts = Stub::start().await;
    let published = Chart::of(config_map("{{ .Chart.Name }}", "published"));
    charts.serve_charts(&[("shop", "1.0.0", &published)]);
    let (main, vendor) = (Repository::new(), Repository::new());
    let config = main.source("") + &vendor.source("").replace("shop]", "vendor]");
    let w = World::configured(&format!("{config}[sources.charts]\nhelm = '{}'", charts.url)).await;

    let first = number_from_env("LANDFALL_TEST_SEED", 1);
    for seed in first..first + number_from_env("LANDFALL_TEST_ROUNDS", 3) {
        for repository in [&main, &vendor] {
            repository.git(&["rm", "-rqf", "--ignore-unmatch", "."]);
        }
        let random = fastrand::Rng::with_seed(seed);
        let (count, with_dependencies, chart_repository) = (0, Vec::new(), charts.url.as_str());
        let mut builder = Builder {
            random,
            main: &main,
            vendor: &vendor,
            chart_repository,
            count,
            with_dependencies,
        };
        let plain = builder.place("apps/plain");
        builder.manifests(&plain, "plain", 2);
        builder.chart("apps/chart", "app", 2);
        let overlay = builder.place("apps/overlay");
        builder.overlay(&overlay, 2);
        let pinned = vendor.commit_files(&[("seed", &seed.to_string())]);
        main.add_submodule("vendor", &vendor.0.join("git").display().to_string(), &pinned);
        main.commit_files(&[]);

        let builds = builder
            .with_dependencies
            .iter()
            .map(|it| format!("helm dependency update {it} >&2 && "));
        let prepare = format!(
            "rm -rf clone built; git -c protocol.file.allow=always clone -q --recurse-submodules {} clone && \
             tar -cf clone.tar -C clone . && cp -a clone built",
            main.0.join("git").display()
        );
        exits(&w, 0, &prepare).await;
        let helm = format!(
            "export HELM_CACHE_HOME=$PWD/helm HELM_CONFIG_HOME=$PWD/helm; {}helm template app",
            String::from_iter(builds)
        );
        for (folder, flags, oracle) in [
            (
                "plain",
                "-R -f",
                "awk 'FNR == 1 { print \"---\" } 1' $(find -L apps/plain/ -type f) #",
            ),
            ("chart", "-f", &helm),
            ("overlay", "-k", "kustomize build"),
        ] {
            let expected =
                config_maps_in(&exits(&w, 0, &format!("cd built; {oracle} apps/{folder}")).await.0);
            assert!(!expected.is_empty());
            let query = format!("action=diff&release=app&path=apps/{folder}");
            let command =
                format!("landfall diff -n NS --release app --detach {flags} clone/apps/{folder}");
            let by_client = w.job(json!({"id": exits(&w, 0, &command).await.0.trim()})).end().await;
            for (way, job) in [
                ("source", w.run(&format!("{query}&source=shop"), "").await),
                ("upload", w.run(&query, std::fs::read(w.files.join("clone.tar")).unwrap()).await),
                ("client", by_client),
            ] {
                assert_eq!(
                    job["state"], "succeeded",
                    "seed {seed}, {folder} by {way}: {}",
                    job["error"]
                );
                let objects = config_maps_in(&job.get("/manifests").await.is(200).text);
                assert_eq!(objects, expected, "seed {seed}, {folder} by {way}");
            }
        }
    }
}
