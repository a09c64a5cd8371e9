.PHONY: e2e node

e2e node: ARCH := amd64
e2e node: IMAGE := gleaner.dev/gleaner
e2e: out/e2e/root.img image ## test on a real kubelet under QEMU, as root; takes DRIVER, SCENARIO and HOLD=1
	go test -vet=off -tags e2e -count=1 -timeout 4h -v ./test/e2e -run 'TestNode/$(DRIVER)/($(SCENARIO))' \
		-helm '$(HELM)' $(if $(HOLD),-hold)

node: out/e2e/root.img image ## boot that kubelet with nothing installed, and keep it until Ctrl-C
	go test -vet=off -tags e2e -count=1 -timeout 0 -v ./test/e2e -run TestEmptyNode -hold

out/e2e/root.img: test/e2e/guest/build.sh $(shell find test/e2e/guest/files -type f)
	$< out/e2e
