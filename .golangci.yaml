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
  enable: [copyloopvar, depguard, errorlint, forbidigo, gocognit, gocritic, intrange, misspell, nolintlint, revive, unconvert, unparam, usestdlibvars]
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go
        linters: [gocognit, forbidigo]
      - path-except: ^internal/rules/
        linters: [forbidigo]
  settings:
    gocognit:
      min-complexity: 25
    nolintlint:
      require-explanation: true
      require-specific: true
    forbidigo:
      # The rules need package time for its types, so depguard cannot keep its clock from them.
      analyze-types: true
      forbid:
        - pattern: ^(time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)|v1\.Now)$
          msg: a rule is given the time
    depguard:
      # Imports run one way: apis ← rules ← stored ← agent, controller, plugins ← cli, scheduler ← demo ← cmd.
      rules:
        apis:
          files: ["**/pkg/apis/**", "!$test"]
          deny:
            - {pkg: gleaner.dev/gleaner/internal, desc: the API depends on nothing of ours}
            - {pkg: gleaner.dev/gleaner/pkg/plugins, desc: the API depends on nothing of ours}
        rules:
          files: ["**/internal/rules/**", "!$test"]
          list-mode: lax
          allow: [gleaner.dev/gleaner/internal/rules, gleaner.dev/gleaner/pkg/apis]
          deny:
            - {pkg: gleaner.dev/gleaner, desc: rules do not know their callers}
            - {pkg: os, desc: rules do no I/O}
            - {pkg: net, desc: rules do no I/O}
            - {pkg: k8s.io/klog, desc: rules do no I/O}
            - {pkg: k8s.io/client-go, desc: rules have no client}
            - {pkg: sigs.k8s.io/controller-runtime, desc: rules have no client}
            - {pkg: k8s.io/utils/clock, desc: a rule is given the time}
        stored:
          files: ["**/internal/stored/**", "!$test"]
          list-mode: lax
          allow: [gleaner.dev/gleaner/internal/rules, gleaner.dev/gleaner/internal/stored, gleaner.dev/gleaner/pkg/apis]
          deny:
            - {pkg: gleaner.dev/gleaner, desc: every component imports stored}
        agent:
          files: ["**/internal/agent/**", "!$test"]
          list-mode: lax
          allow: [gleaner.dev/gleaner/internal/agent, gleaner.dev/gleaner/internal/rules, gleaner.dev/gleaner/internal/stored, gleaner.dev/gleaner/internal/version, gleaner.dev/gleaner/pkg/apis]
          deny:
            - {pkg: gleaner.dev/gleaner, desc: the agent shares only rules and stored with other components}
        controller:
          files: ["**/internal/controller/**", "!$test"]
          list-mode: lax
          allow: [gleaner.dev/gleaner/internal/controller, gleaner.dev/gleaner/internal/rules, gleaner.dev/gleaner/internal/stored, gleaner.dev/gleaner/internal/version, gleaner.dev/gleaner/pkg/apis]
          deny:
            - {pkg: gleaner.dev/gleaner, desc: the controller shares only rules and stored with other components}
        scheduler:
          files: ["**/pkg/plugins/**", "**/internal/scheduler/**", "!$test"]
          list-mode: lax
          allow: [gleaner.dev/gleaner/pkg, gleaner.dev/gleaner/internal/rules, gleaner.dev/gleaner/internal/stored, gleaner.dev/gleaner/internal/version]
          deny:
            - {pkg: gleaner.dev/gleaner, desc: the scheduler shares only rules and stored with other components}
        cli:
          files: ["**/internal/cli/**", "!$test"]
          list-mode: lax
          allow:
            - gleaner.dev/gleaner/internal/cli
            - gleaner.dev/gleaner/internal/controller/installed
            - gleaner.dev/gleaner/internal/controller/unboost
            - gleaner.dev/gleaner/internal/rules
            - gleaner.dev/gleaner/internal/stored
            - gleaner.dev/gleaner/internal/version
            - gleaner.dev/gleaner/pkg/apis
          deny:
            - {pkg: gleaner.dev/gleaner, desc: the CLI shares rules, stored and two of the controller's packages}
        shipped:
          files: ["**/cmd/**", "!**/cmd/demo/**"]
          deny:
            - {pkg: gleaner.dev/gleaner/test, desc: nothing that ships links the sandbox}
            - {pkg: gleaner.dev/gleaner/internal/demo, desc: nothing that ships links the sandbox}
        light:
          files: ["**/internal/cli/**", "**/cmd/kubectl-gleaner/**", "**/internal/agent/**", "**/internal/rules/**", "**/internal/stored/**", "!$test"]
          deny:
            - {pkg: k8s.io/kubernetes, desc: only the scheduler links Kubernetes itself}

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
