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
    {{- range list "lent" "original-resources" "suppression-tolerance" }}
    - expression: object.metadata.?annotations[?'gleaner.dev/{{ . }}'] == oldObject.metadata.?annotations[?'gleaner.dev/{{ . }}']
      message: annotation gleaner.dev/{{ . }} cannot be added, changed or removed once the pod exists
    {{- end }}
    # The controller rewrites the record when it fits a boost to the room that there is.
    - expression: >-
        object.metadata.?annotations[?'gleaner.dev/applied-boost'] == oldObject.metadata.?annotations[?'gleaner.dev/applied-boost'] ||
        request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:gleaner-controller'
      message: annotation gleaner.dev/applied-boost cannot be added, changed or removed once the pod exists
    - expression: object.metadata.?labels[?'gleaner.dev/reclaimed'] == oldObject.metadata.?labels[?'gleaner.dev/reclaimed']
      message: label gleaner.dev/reclaimed cannot be added, changed or removed once the pod exists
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
{{- range list "gleaner-frozen-pod-marks" "gleaner-agent-own-node" }}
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
