{{- /*
A rewritten call includes "landfall.call" with a map of its function and arguments. `lookup` is the
one way out of a template, so it carries the questions to landfall, which answers them itself.
*/ -}}

{{- define "landfall.call" -}}
  {{- if eq .function "keys" -}}
    {{- $keys := list -}}
    {{- range .arguments }}{{ $keys = concat $keys (keys (.) | sortAlpha) }}{{ end -}}
    {{- $_ := set . "result" (toStrings $keys) -}}
  {{- else if eq .function "values" -}}
    {{- $values := list -}}
    {{- range first .arguments }}{{ $values = append $values . }}{{ end -}}
    {{- $_ := set . "result" $values -}}
  {{- else if eq .function "tpl" -}}
    {{- $question := dict "text" (first .arguments) -}}
    {{- if regexMatch `(?s)\{\{.*\b(rand|gen|uuidv4|shuffle|bcrypt|htpasswd|encryptAES|now|ago|keys|values|tpl)` $question.text -}}
      {{- template "landfall.ask" $question -}}
    {{- end -}}
    {{- $_ := set . "result" (tpl (default $question.text $question.answer) (last .arguments)) -}}
  {{- else -}}
    {{- template "landfall.draw" . -}}
  {{- end -}}
result
{{- end -}}

{{- /* Where landfall repeats an earlier render, it has most values, and no key need be made. */ -}}
{{- define "landfall.draw" -}}
  {{- if include "landfall.repeats" . }}{{ template "landfall.ask" . }}{{ end -}}
  {{- if not (hasKey . "answer") -}}
    {{- template "landfall.real" . -}}
    {{- template "landfall.ask" . -}}
  {{- end -}}
  {{- if not (hasKey . "answer") -}}
    {{- $_ := set . "result" .value -}}
  {{- else if eq .function "now" -}}
    {{- $_ := set . "result" (toDate "2006-01-02T15:04:05Z07:00" .answer) -}}
  {{- else if eq .function "randInt" -}}
    {{- $_ := set . "result" (int .answer) -}}
  {{- else -}}
    {{- $_ := set . "result" .answer -}}
  {{- end -}}
{{- end -}}

{{- define "landfall.real" -}}
  {{- $f := .function -}}
  {{- $a := .arguments -}}
  {{- $value := "" -}}
  {{- if eq $f "converted" }}{{ $value = index $a 0 }}
  {{- else if eq $f "randAlphaNum" }}{{ $value = randAlphaNum (index $a 0) }}
  {{- else if eq $f "randAlpha" }}{{ $value = randAlpha (index $a 0) }}
  {{- else if eq $f "randAscii" }}{{ $value = randAscii (index $a 0) }}
  {{- else if eq $f "randNumeric" }}{{ $value = randNumeric (index $a 0) }}
  {{- else if eq $f "randBytes" }}{{ $value = randBytes (index $a 0) }}
  {{- else if eq $f "randInt" }}{{ $value = randInt (index $a 0) (index $a 1) }}
  {{- else if eq $f "uuidv4" }}{{ $value = uuidv4 }}
  {{- else if eq $f "shuffle" }}{{ $value = shuffle (index $a 0) }}
  {{- else if eq $f "now" }}{{ $value = now }}
  {{- else if eq $f "ago" }}{{ $value = ago (index $a 0) }}
  {{- else if eq $f "bcrypt" }}{{ $value = bcrypt (index $a 0) }}
  {{- else if eq $f "htpasswd" }}{{ $value = htpasswd (index $a 0) (index $a 1) }}
  {{- else if eq $f "encryptAES" }}{{ $value = encryptAES (index $a 0) (index $a 1) }}
  {{- else if eq $f "genPrivateKey" }}{{ $value = genPrivateKey (index $a 0) }}
  {{- else if eq $f "genCA" }}{{ $value = genCA (index $a 0) (index $a 1) }}
  {{- else if eq $f "genCAWithKey" }}{{ $value = genCAWithKey (index $a 0) (index $a 1) (index $a 2) }}
  {{- else if eq $f "genSelfSignedCert" }}{{ $value = genSelfSignedCert (index $a 0) (index $a 1) (index $a 2) (index $a 3) }}
  {{- else if eq $f "genSelfSignedCertWithKey" }}{{ $value = genSelfSignedCertWithKey (index $a 0) (index $a 1) (index $a 2) (index $a 3) (index $a 4) }}
  {{- else if eq $f "genSignedCert" }}{{ $value = genSignedCert (index $a 0) (index $a 1) (index $a 2) (index $a 3) (index $a 4) }}
  {{- else if eq $f "genSignedCertWithKey" }}{{ $value = genSignedCertWithKey (index $a 0) (index $a 1) (index $a 2) (index $a 3) (index $a 4) (index $a 5) }}
  {{- end -}}
  {{- $_ := set . "value" $value -}}
{{- end -}}

{{- /* Sends a map as the names of objects, in pieces that fit a URL, and adds any answer to it. */ -}}
{{- define "landfall.ask" -}}
  {{- $hex := toJson . | printf "%x" -}}
  {{- range untilStep 0 (len $hex) 30000 -}}
    {{- $end := add . 30000 | int -}}
    {{- $mark := ternary "more" "last" (lt $end (len $hex)) -}}
    {{- $reply := lookup "landfall.invalid/v1" "Question" "" (printf "%s-%s" $mark (substr . $end $hex)) -}}
    {{- if hasKey $reply "answer" }}{{ $_ := set $ "answer" $reply.answer }}{{ end -}}
  {{- end -}}
{{- end -}}
