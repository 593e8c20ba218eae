# Each target does all its own set-up.

PYTHON := .venv/bin/python
HEXANE := build/hexane
PYTEST := $(PYTHON) -m pytest --quiet --numprocesses auto

# Downloaded and converted models are kept outside the checkout.
MODELS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/hexane/models
# For `make resnet`: calib/ and eval/, of 224x224 ImageNet photographs whose names start with their class index.
IMAGENET ?= ../shared/data/imagenet
NO_IMAGENET = Skipped: there is no $(IMAGENET)/eval; set IMAGENET to a folder with calib/ and eval/
NORMALISATION := --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225

.PHONY: build setup test lint demo resnet resnet-qnn clean

build: setup
	cmake --preset release --log-level=WARNING
	cmake --build --preset release

setup:
	tools/setup.sh

# Everything on the release build; then what parses or walks memory again, under ASan and UBSan.
test: build
	ctest --test-dir build --output-on-failure --parallel 2
	$(PYTEST)
	cmake --preset sanitize --log-level=WARNING
	cmake --build --preset sanitize
	ctest --test-dir build/sanitize --output-on-failure --parallel 2
	HEXANE_BUILD=build/sanitize $(PYTEST) -m "not qairt" $(addprefix --ignore tests/test_,skels.py ops.py devices.py)

lint: build
	tools/lint.sh

$(MODELS)/resnet50.onnx: | setup
	$(PYTHON) tools/resnet.py $(MODELS)

demo: setup $(MODELS)/resnet50.onnx
	cmake --preset release --log-level=WARNING
	cmake --build --preset release --target hexane_cli
	$(PYTHON) tools/sample_photos.py build/demo
	$(HEXANE) compile $(MODELS)/resnet50.onnx --soc SA8295 --quant 8a8w --calib build/demo/calib $(NORMALISATION) \
	  --labels $(MODELS)/labels.txt -o build/demo/resnet50.hxn
	$(HEXANE) run build/demo/resnet50.hxn build/demo/cat.png --device sim

# ResNet-50's figures in docs/performance.md. About ten minutes the first time.
resnet: build $(MODELS)/resnet50.onnx
ifeq ($(wildcard $(IMAGENET)/eval),)
	@echo "$(NO_IMAGENET)"
else
	$(PYTHON) bench/chips.py $(MODELS)/resnet50.onnx build/resnet50.hxn $(IMAGENET) $(NORMALISATION)
	$(PYTHON) bench/accuracy.py $(MODELS)/resnet50.onnx build/resnet50.hxn --calib $(IMAGENET)/calib \
	  --eval $(IMAGENET)/eval $(NORMALISATION) --cache $(MODELS)/peers
endif

# The same model's figures in docs/qnn.md. About six minutes.
resnet-qnn: build $(MODELS)/resnet50.onnx
ifeq ($(wildcard $(IMAGENET)/eval),)
	@echo "$(NO_IMAGENET)"
else
	$(PYTHON) bench/qnn.py $(MODELS)/resnet50.onnx $(IMAGENET) $(NORMALISATION)
endif

clean:
	rm -rf build
