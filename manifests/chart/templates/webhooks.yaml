{{- /* The fields that every entry shares. Takes (list $ "path") or, for a rule on creation too, (list $ "path" "resource"). */ -}}
{{- define "gleaner.webhook" -}}
admissionReviewVersions: [v1]
{{- /* A replacement uses up the ticket of the pod that passed its deadline, an eviction a gang's spare member, and a warning leaves an event. */}}
sideEffects: {{ has (index . 1) (list "convert-pod" "boost-pod" "validate-eviction") | ternary "NoneOnDryRun" "None" }}
clientConfig:
  service: {namespace: {{ (first .).Release.Namespace }}, name: gleaner-webhook, path: /{{ index . 1 }}}
{{- if gt (len .) 2 }}
rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [{{ last . }}], operations: [CREATE]}
{{- end }}
{{- end }}

{{- $ours := printf "object.spec.schedulerName in %s" (toJson .Values.controller.schedulerNames) }}
{{- $class := `object.metadata.?labels[?'gleaner.dev/class'].orValue('')` }}
{{- $driver := `(object.metadata.?labels[?'spark-role'].orValue('') == 'driver' || object.metadata.?labels[?'ray.io/node-type'].orValue('') == 'head')` }}
{{- $online := printf "(%s == 'online' || %s != 'reclaimed' && %s)" $class $class $driver }}
{{- $lent := `[object.spec.?initContainers, object.spec.?containers].exists(list, list.orValue([]).exists(c, c.?resources.?requests.orValue({}).exists(name, name in ['gleaner.dev/millicpu', 'gleaner.dev/memory'])))` -}}

# Named to run last, so that it sees the containers that other webhooks add and the boosts that they apply.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: zz-gleaner
  labels:
    {{- include "gleaner.labels" . | nindent 4 }}
  {{- include "gleaner.caInjection" . | nindent 2 }}
webhooks:
  # The controller adds a copy of this entry for the pods that only its flags opt in, and others, which fail open, for the policy's adoption rules.
  - name: convert.gleaner.dev
    {{- include "gleaner.webhook" (list . "convert-pod" "pods") | nindent 4 }}
    failurePolicy: Fail
    timeoutSeconds: 10
    reinvocationPolicy: IfNeeded
    objectSelector:
      matchExpressions:
        - {key: gleaner.dev/class, operator: NotIn, values: [online]}
    matchConditions:
      - name: opts-in
        expression: >-
          {{ $ours }} &&
          !{{ $online }} ||
          {{ $lent }}
  # Online pods that name our scheduler lose what is meant for reclaimed ones, and follow admission: Passthrough.
  # A pod that has only the class label is warned that it stays online.
  - name: passthrough.gleaner.dev
    {{- include "gleaner.webhook" (list . "convert-pod" "pods") | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 1
    matchConditions:
      - name: online-under-our-scheduler
        expression: >-
          {{ $ours }} ?
          {{ $online }} :
          {{ $class }} == 'reclaimed'
  - name: boost.gleaner.dev
    {{- include "gleaner.webhook" (list . "boost-pod" "pods") | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 3
    reinvocationPolicy: IfNeeded
    matchConditions:
      - name: asks-for-a-boost
        expression: object.metadata.?annotations[?'gleaner.dev/startup-boost'].hasValue()
  # Has a Job of reclaimed pods ignore their disruptions. With compat, only the controller can tell which Jobs those are.
  - name: retries.gleaner.dev
    {{- include "gleaner.webhook" (list . "convert-job") | nindent 4 }}
    rules:
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE]}
    failurePolicy: Ignore
    timeoutSeconds: 3
    {{- if not .Values.controller.compat }}
    matchConditions:
      - name: names-our-scheduler
        expression: object.spec.template.spec.?schedulerName.orValue('') in {{ toJson .Values.controller.schedulerNames }}
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: gleaner
  labels:
    {{- include "gleaner.labels" . | nindent 4 }}
  {{- include "gleaner.caInjection" . | nindent 2 }}
webhooks:
  # A pod with the label or the tolerance has either opted in or is to be refused. An admission policy judges adopted pods.
  - name: pods.gleaner.dev
    {{- include "gleaner.webhook" (list . "validate-pod" "pods") | nindent 4 }}
    failurePolicy: Fail
    timeoutSeconds: 10
    objectSelector:
      matchExpressions:
        - {key: gleaner.dev/adopted-by, operator: DoesNotExist}
    matchConditions:
      - name: opts-in
        expression: >-
          {{ $ours }} &&
          !{{ $online }} ||
          object.metadata.?labels[?'gleaner.dev/reclaimed'].hasValue() ||
          object.metadata.?annotations[?'gleaner.dev/suppression-tolerance'].hasValue() ||
          {{ $lent }}
  # kubectl debug could give a running reclaimed pod a privileged container.
  - name: ephemeral-containers.gleaner.dev
    {{- include "gleaner.webhook" (list . "validate-pod") | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/ephemeralcontainers], operations: [UPDATE]}
    failurePolicy: Fail
    timeoutSeconds: 10
    objectSelector:
      matchLabels: {gleaner.dev/reclaimed: "true"}
  - name: evictions.gleaner.dev
    {{- include "gleaner.webhook" (list . "validate-eviction" "pods/eviction") | nindent 4 }}
    failurePolicy: Fail
    timeoutSeconds: 5
    matchConditions:
      - name: by-an-agent
        expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:gleaner-agent'
  # Only warns.
  - name: jobs.gleaner.dev
    {{- include "gleaner.webhook" (list . "validate-job") | nindent 4 }}
    rules:
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE, UPDATE]}
    failurePolicy: Ignore
    timeoutSeconds: 1
    matchConditions:
      - name: has-a-deadline
        expression: >-
          [object.?metadata, object.spec.?template.?metadata, object.spec.?jobTemplate.?metadata, object.spec.?jobTemplate.?spec.?template.?metadata]
          .exists(metadata, metadata.orValue({}).?annotations[?'gleaner.dev/fallback-after'].hasValue())
  # Only warns.
  - name: workloads.gleaner.dev
    {{- include "gleaner.webhook" (list . "validate-workload") | nindent 4 }}
    rules:
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE]}
      - {apiGroups: [batch], apiVersions: [v1], resources: [cronjobs], operations: [CREATE, UPDATE]}
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets], operations: [CREATE, UPDATE]}
    failurePolicy: Ignore
    timeoutSeconds: 1
    matchConditions:
      - name: names-our-scheduler
        expression: >-
          [object.spec.?template, object.spec.?jobTemplate.?spec.?template]
          .exists(template, template.orValue({}).?spec.?schedulerName.orValue('') in {{ toJson .Values.controller.schedulerNames }})
  # Only warns.
  - name: autoscalers.gleaner.dev
    {{- include "gleaner.webhook" (list . "validate-autoscaler") | nindent 4 }}
    rules:
      - {apiGroups: [autoscaling], apiVersions: [v2], resources: [horizontalpodautoscalers], operations: [CREATE, UPDATE]}
    failurePolicy: Ignore
    timeoutSeconds: 1
    matchConditions:
      - name: scales-by-utilization
        expression: >-
          object.spec.?metrics.orValue([]).exists(metric,
          metric.?resource.?target.?averageUtilization.hasValue() || metric.?containerResource.?target.?averageUtilization.hasValue())
  # Fails open, for the first install and for emergencies: the agents check the policy again. A pause alone never waits.
  - name: policy.gleaner.dev
    {{- include "gleaner.webhook" (list . "validate-policy") | nindent 4 }}
    rules:
      - {apiGroups: [gleaner.dev], apiVersions: [v1alpha1], resources: [reclaimpolicies], operations: [CREATE, UPDATE]}
    failurePolicy: Ignore
    timeoutSeconds: 10
    matchConditions:
      - name: changes-more-than-a-switch
        expression: >-
          oldObject == null ||
          ['settings', 'nodePools', 'namespaceSelector', 'adopt'].exists(field, object.?spec[?field] != oldObject.?spec[?field])
