apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: {{.}}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
address: 127.0.0.1
readOnlyPort: 10255
makeIPTablesUtilChains: false
resolvConf: ""
imageGCHighThresholdPercent: 100
# Less work for an emulated CPU.
nodeStatusUpdateFrequency: 20s
