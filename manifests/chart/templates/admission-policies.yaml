# These run inside the API server, so they hold while the controller is down.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gleaner-frozen-pod-marks
  labels:
    {{- include "gleaner.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A status update can change labels and annotations too.
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE]}
  validations:
    {{- range list "lent" "sized-from" "original-resources" "suppression-tolerance" }}
    - expression: object.metadata.?annotations[?'gleaner.dev/{{ . }}'] == oldObject.metadata.?annotations[?'gleaner.dev/{{ . }}']
      message: annotation gleaner.dev/{{ . }} cannot be added, changed or removed once the pod exists
    {{- end }}
    # The controller rewrites the record when it fits a boost to the room that there is.
    - expression: >-
        object.metadata.?annotations[?'gleaner.dev/applied-boost'] == oldObject.metadata.?annotations[?'gleaner.dev/applied-boost'] ||
        request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:gleaner-controller'
      message: annotation gleaner.dev/applied-boost cannot be added, changed or removed once the pod exists
    {{- range list "reclaimed" "adopted-by" }}
    - expression: object.metadata.?labels[?'gleaner.dev/{{ . }}'] == oldObject.metadata.?labels[?'gleaner.dev/{{ . }}']
      message: label gleaner.dev/{{ . }} cannot be added, changed or removed once the pod exists
    {{- end }}
    # The controller finds boosted pods by this label. The record holds "<container>":"<request>/<limit>".
    - expression: >-
        object.metadata.?labels[?'gleaner.dev/boosted'] == oldObject.metadata.?labels[?'gleaner.dev/boosted'] ||
        !object.metadata.?labels[?'gleaner.dev/boosted'].hasValue() && (
          oldObject.?status.?phase.orValue('') in ['Succeeded', 'Failed'] ||
          ![dyn(object).spec.?initContainers, dyn(object).spec.?containers].exists(list, list.orValue([]).exists(c,
            object.metadata.?annotations[?'gleaner.dev/applied-boost'].orValue('').contains('"' + c.name + '":"' +
              string(c.?resources.?requests.?cpu.orValue('0')) + '/' + string(c.?resources.?limits.?cpu.orValue('0')) + '"'))))
      message: label gleaner.dev/boosted can only be removed, and only once the boost has ended
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gleaner-agent-own-node
  labels:
    {{- include "gleaner.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [gleaner.dev], apiVersions: ["*"], resources: [nodeheadrooms, nodeheadrooms/status], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:gleaner-agent'
  validations:
    - expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) ==
        [string((object != null ? object : oldObject).metadata.name)]
      message: an agent may write only the NodeHeadroom of the node that its token is bound to
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gleaner-agent-own-pods
  labels:
    {{- include "gleaner.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}
  matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:gleaner-agent'
  variables:
    - {name: after, expression: dyn(object)}
    - {name: before, expression: dyn(oldObject)}
  validations:
    - expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [string(oldObject.spec.?nodeName.orValue(''))] &&
        oldObject.metadata.?labels[?'gleaner.dev/reclaimed'].orValue('') == 'true'
      message: an agent may write only to the reclaimed pods of the node that its token is bound to
      reason: Forbidden
    - expression: >-
        ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(key, variables.after.metadata[?key] == variables.before.metadata[?key]) &&
        [variables.after.status, variables.before.status].all(status, status.all(key,
          key == 'conditions' || variables.after.status[?key] == variables.before.status[?key])) &&
        variables.after.status.?conditions.orValue([]).filter(c, !(c.type in ['DisruptionTarget', 'gleaner.dev/Outgrown'])) ==
        variables.before.status.?conditions.orValue([]).filter(c, !(c.type in ['DisruptionTarget', 'gleaner.dev/Outgrown']))
      message: an agent may set only the conditions DisruptionTarget and gleaner.dev/Outgrown
      reason: Forbidden
---
# No webhook validates an adopted pod. One that came with these marks has met the converting webhook, which takes the label off.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gleaner-adopted-pods
  labels:
    {{- include "gleaner.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    objectSelector:
      matchExpressions:
        - {key: gleaner.dev/adopted-by, operator: Exists}
  validations:
    - expression: >-
        object.metadata.labels[?'gleaner.dev/reclaimed'].orValue('') == 'true' &&
        object.spec.schedulerName in {{ toJson .Values.controller.schedulerNames }} &&
        object.metadata.labels[?'gleaner.dev/class'].orValue('') != 'online' &&
        object.metadata.labels[?'spark-role'].orValue('') != 'driver' && object.metadata.labels[?'ray.io/node-type'].orValue('') != 'head' &&
        object.spec.?nodeName.orValue('') == '' && object.spec.?priority.orValue(0) < -10
      message: label gleaner.dev/adopted-by is only for Gleaner to set
{{- range list "gleaner-adopted-pods" "gleaner-frozen-pod-marks" "gleaner-agent-own-node" "gleaner-agent-own-pods" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
  labels:
    {{- include "gleaner.labels" $ | nindent 4 }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
