{{- /*
Helm reads every number of a values file as a float, and gives integers only to `--set`. A flag would
show the value to every user of the machine, so these templates convert the values in place.
*/ -}}

{{- /* Takes a map of values, and the integers among them as text. */ -}}
{{- define "landfall.integers" -}}
  {{- $values := index . 0 -}}
  {{- range $key, $wanted := index . 1 -}}
    {{- $value := get $values $key -}}
    {{- if kindIs "string" $wanted -}}
      {{- if and (kindIs "float64" $value) (eq (float64 $wanted) $value) -}}
        {{- $_ := set $values $key (int64 $wanted) -}}
      {{- end -}}
    {{- else if kindIs "map" $value -}}
      {{- template "landfall.integers" (list $value $wanted) -}}
    {{- else if kindIs "slice" $value -}}
      {{- $items := dict -}}
      {{- range $index, $item := $value -}}{{- $_ := set $items (toString $index) $item -}}{{- end -}}
      {{- template "landfall.integers" (list $items $wanted) -}}
      {{- $list := list -}}
      {{- range $index, $item := $value -}}{{- $list = append $list (get $items (toString $index)) -}}{{- end -}}
      {{- $_ := set $values $key $list -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- /* The same for a chart's scope. Each subchart has its own copy of `global`. */ -}}
{{- define "landfall.integers.chart" -}}
  {{- $chart := index . 0 -}}
  {{- $wanted := index . 1 -}}
  {{- template "landfall.integers" (list $chart.Values $wanted) -}}
  {{- range $name, $subchart := $chart.Subcharts -}}
    {{- $own := ternary (get $wanted $name) dict (kindIs "map" (get $wanted $name)) -}}
    {{- template "landfall.integers.chart" (list $subchart (mergeOverwrite (deepCopy $own) (pick $wanted "global"))) -}}
  {{- end -}}
{{- end -}}
