.PHONY: docs cli-docs

manifests: docs

# The policy's tables are read from the CRDs.
docs: generate ## regenerate the manual's tables
	go run ./hack/gendocs docs/reference/*.md docs/tasks/migrate.md

cli-docs: docs
