SHIPPED := scheduler agent controller kubectl-gleaner

# The version in the names of what is released: VERSION if that is a tag, and otherwise the chart's.
RELEASE      ?= $(or $(filter v%,$(VERSION)),$(shell sed -n 's/^appVersion: //p' $(CHART)/Chart.yaml))
IMAGE        ?= gleaner.dev/gleaner
IMAGE_TAGGED  = $(IMAGE)$(if $(findstring :,$(notdir $(IMAGE))),,:$(RELEASE))
ARCH         ?= $(shell go env GOARCH)
PREFIX       ?= /usr/local
DOWNLOAD_URL ?= https://gleaner.dev/releases/$(RELEASE)

.PHONY: install image dist verify-version

verify: verify-version

# A node keeps the image that it has for a tag, so a reused version would run an old agent under new flags.
verify-version: ## check that the chart's version is above the last release's
	hack/verify-version.sh '$(LAST_RELEASE)'

install: ## put the four shipped binaries in PREFIX/bin
	$(GO_BUILD) -o "$(DESTDIR)$(PREFIX)/bin/" $(SHIPPED:%=./cmd/%)

image: ## write the image to out/image.tar, an OCI archive; takes IMAGE, with or without a tag, and ARCH
	GOOS=linux GOARCH=$(ARCH) $(GO_BUILD) -o out/linux_$(ARCH)/ $(SHIPPED:%=./cmd/%)
	go run ./hack/image -name $(IMAGE_TAGGED) -arch $(ARCH) -o out/image.tar $(SHIPPED:%=out/linux_$(ARCH)/%)

PLATFORMS ?= linux_amd64 linux_arm64 darwin_amd64 darwin_arm64

dist: ## write archives, the chart, a krew manifest and checksums to dist/
	rm -rf dist && mkdir dist
	$(MAKE) $(PLATFORMS:%=dist/gleaner_$(RELEASE)_%.tar.gz)
	$(HELM) package $(CHART) --version $(RELEASE:v%=%) --app-version $(RELEASE) --destination dist
	cd dist && ../hack/krew.sh $(RELEASE) $(DOWNLOAD_URL) *.tar.gz > gleaner.yaml
	cd dist && shasum -a 256 * > checksums.txt

# Linux gets every binary, and macOS the CLI.
dist/gleaner_$(RELEASE)_%.tar.gz: commands = $(if $(filter linux_%,$*),$(SHIPPED),kubectl-gleaner)
dist/gleaner_$(RELEASE)_%.tar.gz:
	GOOS=$(word 1,$(subst _, ,$*)) GOARCH=$(word 2,$(subst _, ,$*)) $(GO_BUILD) -o out/$*/ $(commands:%=./cmd/%)
	cp LICENSE out/$*/
	tar -C out/$* -czf $@ $(commands) LICENSE
