version: "2"

run:
  build-tags: [e2e]
  allow-serial-runners: true

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [gleaner.dev/gleaner]

linters:
  default: standard
  enable: [copyloopvar, depguard, errorlint, gocognit, gocritic, intrange, misspell, nolintlint, revive, unconvert, unparam, usestdlibvars]
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go
        linters: [gocognit]
  settings:
    gocognit:
      min-complexity: 25
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      # Imports run one way: apis ← decisions ← plugins, agent, admission, cli ← cmd.
      rules:
        apis:
          files: ["**/pkg/apis/**", "!$test"]
          deny:
            - {pkg: gleaner.dev/gleaner/internal, desc: the API depends on nothing of ours}
            - {pkg: gleaner.dev/gleaner/pkg/plugins, desc: the API depends on nothing of ours}
        decisions:
          files: ["**/internal/rules/reclaimed/**", "**/internal/rules/policy/**", "**/internal/rules/forecast/**", "**/internal/rules/lending/**", "!$test"]
          deny:
            - {pkg: gleaner.dev/gleaner/pkg/plugins, desc: decisions do not know their callers}
            - {pkg: gleaner.dev/gleaner/internal/agent, desc: decisions do not know their callers}
            - {pkg: gleaner.dev/gleaner/internal/controller/admission, desc: decisions do not know their callers}
            - {pkg: gleaner.dev/gleaner/internal/controller, desc: decisions do not know their callers}
            - {pkg: gleaner.dev/gleaner/internal/cli, desc: decisions do not know their callers}
            - {pkg: gleaner.dev/gleaner/internal/agent/cgroup, desc: decisions do no I/O}
            - {pkg: k8s.io/client-go, desc: decisions do no I/O}
            - {pkg: sigs.k8s.io/controller-runtime, desc: decisions do no I/O}
        shipped:
          files: ["$all", "!$test", "!**/test/sandbox/**", "!**/internal/demo/**", "!**/cmd/demo/**", "!**/test/**"]
          deny:
            - {pkg: gleaner.dev/gleaner/test/sandbox, desc: nothing that ships links the sandbox}
        light:
          files: ["**/internal/cli/**", "**/cmd/kubectl-gleaner/**", "**/internal/agent/**", "**/internal/rules/lending/**", "!$test"]
          deny:
            - {pkg: k8s.io/kubernetes, desc: only the scheduler links Kubernetes itself}
            - {pkg: gleaner.dev/gleaner/pkg/plugins, desc: only the scheduler links the plugins}

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
