{{- $component := list . "agent" -}}
{{- $agent := .Values.agent -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gleaner.metadata" $component | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gleaner-agent
  labels:
    {{- include "gleaner.componentLabels" $component | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods, nodes]
    verbs: [get, list, watch]
  # To read the kubelet's eviction thresholds, and stay below them.
  - apiGroups: [""]
    resources: [nodes/configz]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # To tell a pod's Job that an agent has killed it, or has evicted it for its own growth. An admission policy confines this.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [gleaner.dev]
    resources: [reclaimpolicies]
    verbs: [get, list, watch]
  - apiGroups: [gleaner.dev]
    resources: [nodeheadrooms]
    verbs: [get, list, watch, create]
  - apiGroups: [gleaner.dev]
    resources: [nodeheadrooms/status]
    verbs: [update, patch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [get, list, watch]
---
{{ include "gleaner.binding" (list . "ClusterRole" "agent") }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "gleaner.metadata" $component | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "gleaner.componentLabels" $component | nindent 6 }}
  updateStrategy:
    # No surge: two agents on a node would both write its cgroups.
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "gleaner.componentLabels" $component | nindent 8 }}
      {{- with $agent.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "gleaner.podSpec" $component | nindent 6 }}
      {{- if include "gleaner.hostPID" . }}
      hostPID: true
      {{- end }}
      containers:
        - name: agent
          {{- include "gleaner.image" . | nindent 10 }}
          command: [/agent]
          args:
            - --node-name=$(NODE_NAME)
            - --cgroup-root=/host/sys/fs/cgroup
            - --state-dir=/var/lib/gleaner
            - --nri-socket={{ with $agent.nriSocket }}/host/nri/{{ base . }}{{ end }}
            - --systemd-socket={{ with $agent.systemdSocket }}/host/systemd/{{ base . }}{{ end }}
            - --metrics-bind-address=:8080
            - --health-probe-bind-address=:8081
            {{- if $agent.limitNetwork }}
            - --network-pid=1
            {{- end }}
            {{- with $agent.kubeletCgroupRoot }}
            - --kubelet-cgroup-root={{ . }}
            {{- end }}
            {{- range $agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          {{- include "gleaner.probes" . | nindent 10 }}
          resources:
            {{- toYaml $agent.resources | nindent 12 }}
          securityContext:
            # Root owns the cgroup files and both sockets. Being their owner is enough: they need no capability.
            runAsUser: 0
            seLinuxOptions: {type: {{ include "gleaner.seLinuxType" . }}}
            {{- $confined := include "gleaner.confined" . | fromYaml }}
            {{- $added := list "IPC_LOCK" }}
            {{- if include "gleaner.hostPID" . }}
            {{- $added = append $added "KILL" }}
            {{- end }}
            {{- if $agent.limitNetwork }}
            {{- $added = concat $added (list "NET_ADMIN" "SYS_ADMIN" "SYS_PTRACE") }}
            # The runtime's profile would keep it from opening other processes' namespaces.
            appArmorProfile: {type: Unconfined}
            {{- end }}
            {{- $_ := set $confined.capabilities "add" $added }}
            {{- toYaml $confined | nindent 12 }}
          volumeMounts:
            - {name: cgroup, mountPath: /host/sys/fs/cgroup}
            - {name: state, mountPath: /var/lib/gleaner}
            {{- if $agent.nriSocket }}
            - {name: nri, mountPath: /host/nri, readOnly: true}
            {{- end }}
            {{- if $agent.systemdSocket }}
            - {name: systemd, mountPath: /host/systemd, readOnly: true}
            {{- end }}
      volumes:
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: state
          hostPath: {path: {{ $agent.stateDir | quote }}, type: DirectoryOrCreate}
        {{- /* The sockets' folders, because a restart of the runtime or of systemd replaces the socket. */}}
        {{- with $agent.nriSocket }}
        - name: nri
          hostPath: {path: {{ dir . | quote }}, type: DirectoryOrCreate}
        {{- end }}
        {{- with $agent.systemdSocket }}
        - name: systemd
          hostPath: {path: {{ dir . | quote }}, type: DirectoryOrCreate}
        {{- end }}
