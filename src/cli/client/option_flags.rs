//! A flag for each of a job's options, made from its declaration. The server checks the values.

use clap::builder::PossibleValuesParser;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};
use landfall_core::options::{Action, DECLARATIONS, Declaration, Options, Shape};
use utoipa::IntoParams;

use super::query::Query;

/// `action` is given by the subcommand, and `resource` by positional arguments except in `restart`.
fn has_flag(option: &Declaration, action: Action) -> bool {
    option.name != "action" && (option.name != "resource" || action == Action::Restart)
}

/// The flags of the options that fit an action.
pub fn of(action: Action) -> impl Iterator<Item = Arg> {
    let descriptions =
        Options::into_params(|| None).into_iter().map(|parameter| parameter.description);
    (DECLARATIONS.iter().zip(descriptions))
        .filter(move |(option, _)| option.actions.contains(&action) && has_flag(option, action))
        .map(|(option, description)| flag(option, &description.unwrap_or_default()))
}

fn flag(option: &Declaration, description: &str) -> Arg {
    let help = description.trim_end_matches('.').replace('\n', " ").replace('`', "");
    let flag =
        Arg::new(option.name).long(option.name.replace('_', "-")).help(help).help_heading("Job");
    let flag = match option.shape {
        Shape::Flag => flag.action(ArgAction::SetTrue),
        Shape::FlagOnByDefault => flag
            .value_name("BOOL")
            .value_parser(value_parser!(bool))
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true"),
        Shape::Number { .. } => flag.value_name("NUMBER").value_parser(value_parser!(u32)),
        Shape::Choice { choices, .. } => {
            flag.value_name("WHICH").value_parser(PossibleValuesParser::new(choices))
        }
        Shape::Text(placeholder, _) => flag.value_name(placeholder),
        Shape::List(placeholder, _) => flag.value_name(placeholder).action(ArgAction::Append),
    };
    // As kubectl spells them.
    match option.name {
        "namespace" => flag.short('n'),
        "selector" => flag.short('l'),
        "cluster" => flag.env("LANDFALL_CLUSTER"),
        "revision" => flag.visible_alias("to-revision"),
        "timeout" => flag.allow_hyphen_values(true),
        _ => flag,
    }
}

/// The options that were given with the flags of [`of`].
pub struct OptionFlags(pub Query);

impl FromArgMatches for OptionFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut query = Query::default();
        for Declaration { name, shape, .. } in DECLARATIONS {
            // An error means that the subcommand has no such flag.
            let Ok(Some(values)) = matches.try_get_raw(name) else { continue };
            // `LANDFALL_CLUSTER` is only a default, which `--ring` and `--job` override.
            let is_overridden = matches.value_source(name) == Some(ValueSource::EnvVariable)
                && ["ring", "job"].iter().any(|id| matches.try_contains_id(id).unwrap_or_default());
            if !is_overridden && (!matches!(shape, Shape::Flag) || matches.get_flag(name)) {
                query.each(name, values.map(|value| value.to_string_lossy()));
            }
        }
        Ok(Self(query))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

/// Each subcommand adds the flags itself, since only it knows its action.
impl Args for OptionFlags {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}
