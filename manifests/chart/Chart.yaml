apiVersion: v2
name: gleaner
description: Lends the CPU and memory that services reserve but do not use to batch pods, and takes it back in time.
type: application
version: 0.2.0
appVersion: v0.2.0
kubeVersion: ">=1.34.0-0"
keywords: [scheduler, colocation, overcommit, batch]
annotations:
  artifacthub.io/license: Apache-2.0
