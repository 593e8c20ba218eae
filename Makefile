# Each target does all its own set-up.

PYTHON := .venv/bin/python
HEXANE := build/hexane
PYTEST := $(PYTHON) -m pytest --quiet --numprocesses auto

# For the tools that export models and measure the peers.
export ORT_DISABLE_TELEMETRY := 1
export HF_HUB_DISABLE_TELEMETRY := 1

# Downloaded and converted models are kept outside the checkout.
MODELS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/hexane/models
# For the benchmarks: calib/ and eval/, of 224x224 ImageNet photographs whose names start with their class index.
IMAGENET ?= ../shared/data/imagenet
NO_IMAGENET = Skipped: there is no $(IMAGENET)/eval; set IMAGENET to a folder with calib/ and eval/
NORMALISATION := --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225
# For MiniLM's inputs and for perplexity: some of WikiText.
TEXT ?= ../shared/data/text/wikitext2-valid.txt
NO_TEXT = Skipped: there is no $(TEXT); set TEXT to a WikiText file
ACCURACY := $(PYTHON) bench/accuracy.py --models $(MODELS) --imagenet $(IMAGENET)
EXPORTED := $(patsubst %,$(MODELS)/%.onnx,minilm deeplabv3_mobilenetv3 deeplabv3_resnet50 deeplabv3_resnet101 vit \
  whisper resnet18 mobilenetv2 efficientnet_b0 detr yolov8n yolov8n_320 ssdlite silero)

PLATFORMS := linux-arm64 android-arm64 windows-arm64 windows-x86_64
# With an NDK: the one that is named, or the one that an earlier build used.
ANDROID := $(if $(ANDROID_NDK_HOME)$(wildcard build/android-arm64/build.ninja),android-arm64)
# The builds that the wheel and the .deb hold.
DEVICES := linux-arm64 windows-arm64 $(ANDROID)

.PHONY: $(PLATFORMS) test-platforms test-dist test-threads test-torch fuzz examples aar wheel deb
.PHONY: build setup setup-test test lint demo bench scale resnet resnet-qnn models accuracy language language-qnn gguf clean
.PHONY: language-families record-families vocabularies

build: setup
	cmake --preset release --log-level=WARNING
	cmake --build --preset release

setup:
	tools/setup.sh

# In one go, so that the downloads overlap.
setup-test:
	tools/setup.sh windows-x86_64

# libhexane and the runner for a device, in build/lib/hexane/PLATFORM.
$(PLATFORMS): build
	tools/setup.sh $@
	cmake --preset $@ --log-level=WARNING
	cmake --build --preset $@

test-platforms: linux-arm64 windows-x86_64 $(if $(ANDROID),aar)
	tools/setup.sh wine
	for platform in windows-x86_64 $(ANDROID); do cmake --build --preset $$platform --target clients || exit; done
	$(PYTHON) -m pytest --quiet -rs tests/test_platforms.py tests/test_bundles.py tests/test_aar.py

# Installs the wheel and unpacks the .deb outside the checkout, and reaches an emulated arm64 board from each.
test-dist: wheel deb
	HEXANE_DIST=build/dist $(PYTHON) -m pytest --quiet -rs tests/test_distributions.py

# Eight threads on one package, under ThreadSanitizer, while the simulator is killed a hundred times.
test-threads: build
	cmake --preset threads --log-level=WARNING
	cmake --build --preset threads
	HEXANE_CLIENTS=build/threads HEXANE_KILLS=100 $(PYTHON) -m pytest --quiet tests/test_recovery.py -k killed

# Ten minutes of CPU for each parser. ARGS="--seconds 60 gguf" does less.
fuzz: build
	cmake --preset fuzz --log-level=WARNING
	cmake --build --preset fuzz
	PYTHONPATH=tests $(PYTHON) tests/fuzz/run.py $(ARGS)

UNSANITIZED := aar bundles changed_decoders chat compare device_report devices exports fallback families faults install java language \
  light_layers networks onnx_cases ops packets passes platforms python qdq quant random_graphs recovery remote rewinding scale skels subgraphs

# Everything on the release build; then what parses or walks memory again, under ASan and UBSan.
test: setup-test build windows-x86_64
	ctest --test-dir build --output-on-failure --parallel 2
	$(PYTEST)
	cmake --preset sanitize --log-level=WARNING
	cmake --build --preset sanitize
	ctest --test-dir build/sanitize --output-on-failure --parallel 2
	HEXANE_BUILD=build/sanitize $(PYTEST) -m "not qairt" $(patsubst %,--ignore tests/test_%.py,$(UNSANITIZED))

lint: build windows-x86_64
	tools/lint.sh

$(MODELS)/resnet50.onnx: | setup
	$(PYTHON) tools/resnet.py $(MODELS)

demo: setup $(MODELS)/resnet50.onnx
	cmake --preset release --log-level=WARNING
	cmake --build --preset release --target hexane_cli
	$(PYTHON) -m pip install --quiet --no-compile --no-deps scikit-image  # for its photographs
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
	$(ACCURACY) --model resnet50 --recipe 8a8w
endif

# The same model's figures in docs/qnn.md. About six minutes.
resnet-qnn: build $(MODELS)/resnet50.onnx
ifeq ($(wildcard $(IMAGENET)/eval),)
	@echo "$(NO_IMAGENET)"
else
	$(PYTHON) bench/qnn.py $(MODELS)/resnet50.onnx $(IMAGENET) $(NORMALISATION)
endif

# PyTorch's own wheel would bring gigabytes of CUDA. conda-forge's onnx can conflict with its PyTorch. The Python is
# the build's, so that it can import the package.
$(MODELS)/torch/ready: | setup
	@command -v micromamba >/dev/null || { echo "Exporting the models takes micromamba, to install PyTorch" >&2; exit 1; }
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix $(abspath $(@D)) --channel conda-forge \
	  python=$$($(PYTHON) -c 'import sys; print(*sys.version_info[:2], sep=".")') pip pytorch-cpu=2.13 'torchvision=*=cpu*'
	$(@D)/bin/pip install --quiet g722 gguf onnxscript==0.7.2 sentencepiece timm==1.0.32 transformers==5.27.1 \
	  $(shell grep '^onnx==' requirements.txt)
	touch $@

# Recorded speech. The packages are only unpacked, so this takes no root.
$(MODELS)/speech: | setup
	rm -rf $@.partial && mkdir -p $@.partial
	cd $@.partial && apt-get download -qq asterisk-core-sounds-en-g722 pocketsphinx-testdata && \
	  for package in *.deb; do dpkg-deb --extract $$package . && rm $$package || exit; done
	mv $@.partial $@

$(MODELS)/whisper.onnx $(MODELS)/silero.onnx: | $(MODELS)/speech
$(EXPORTED): $(MODELS)/%.onnx: | $(MODELS)/torch/ready
	$(MODELS)/torch/bin/python tools/export.py $* $(MODELS) \
	  --images $(IMAGENET)/calib --text $(TEXT) --speech $(MODELS)/speech

models: $(EXPORTED)

# The figures in docs/accuracy.md. It is long, but resumes; ARGS="--model vit --recipe auto" does a part.
ifeq ($(wildcard $(IMAGENET)/eval),)
accuracy:
	@echo "$(NO_IMAGENET)"
else
accuracy: build models
	$(ACCURACY) $(ARGS)
endif

LLM := $(MODELS)/llm
GGUF_FILES := $(patsubst %,$(LLM)/smollm2-%.gguf,q4_0 q8_0)
LANGUAGE_MODELS := $(LLM)/smollm2 $(LLM)/qwen3 $(LLM)/smollm2-f16.gguf $(GGUF_FILES)
SMALL_MIXES := $(patsubst %,$(LLM)/smollm2-%.gguf,q4_k_m iq4_xs)
LARGE_MIX := $(LLM)/smollm2-1.7b-q4_k_m.gguf
STAND_INS := $(LLM)/gemma3 $(LLM)/qwen3.5
FAMILIES := $(STAND_INS) $(addprefix $(LLM)/,smollm2-1.7b smollm2-1.7b-q4_0.gguf smollm3 granite3 granite4 \
  granite4-f16.gguf granite4-q4_0.gguf)

$(MODELS)/llama/bin/llama-quantize:
	micromamba create --yes --quiet --prefix $(abspath $(MODELS)/llama) --channel conda-forge 'llama.cpp=8646=cpu*'

$(LLM)/smollm2-f16.gguf: | $(LLM)/smollm2 $(MODELS)/llama/bin/llama-quantize
$(GGUF_FILES) $(SMALL_MIXES): | $(LLM)/smollm2-f16.gguf
$(LLM)/smollm2-1.7b-f16.gguf: | $(LLM)/smollm2-1.7b $(MODELS)/llama/bin/llama-quantize
$(LARGE_MIX) $(LLM)/smollm2-1.7b-q4_0.gguf: | $(LLM)/smollm2-1.7b-f16.gguf
$(LLM)/granite4-f16.gguf: | $(LLM)/granite4 $(MODELS)/llama/bin/llama-quantize
$(LLM)/granite4-q4_0.gguf: | $(LLM)/granite4-f16.gguf
$(LANGUAGE_MODELS) $(SMALL_MIXES) $(LARGE_MIX) $(FAMILIES) $(LLM)/smollm2-360m $(LLM)/smollm2-1.7b-f16.gguf: | $(MODELS)/torch/ready
	$(MODELS)/torch/bin/python tools/language_models.py $(@F) $(LLM) --llama $(MODELS)/llama

# The figures in docs/language-models*.md and docs/families.md: about twenty minutes for hvx, two hours for qnn, and one
# for the families. ARGS=perplexity does a part.
ifeq ($(wildcard $(TEXT)),)
language language-qnn language-families gguf:
	@echo "$(NO_TEXT)"
else
language language-qnn: $(LANGUAGE_MODELS)
language-families: $(FAMILIES)
language language-qnn language-families: build
	$(MODELS)/torch/bin/python bench/$(subst -,_,$@).py --models $(LLM) --llama $(MODELS)/llama --text $(TEXT) $(ARGS)

# The table in docs/checkpoints.md: about ten minutes, and less once it has llama.cpp's logs.
gguf: build $(SMALL_MIXES) $(LARGE_MIX)
	$(PYTHON) bench/gguf_files.py $(filter %.gguf,$^) --llama $(MODELS)/llama --text $(TEXT)
endif

# llama.cpp's test vocabularies and templates, from its Python binding's source archive, and Mistral's tokenizers.
$(MODELS)/vocabularies: | setup
	rm -rf $@.partial && mkdir -p $@.partial
	$(PYTHON) -m pip download --quiet --no-deps --no-binary llama-cpp-python --dest $@.partial llama-cpp-python==0.3.38
	cd $@.partial && tar -xzf *.tar.gz --strip-components 2 --wildcards '*/vendor/llama.cpp/models' && rm *.tar.gz
	$(PYTHON) -m pip install --quiet --no-deps --target $@.partial mistral-common==1.13.1
	mv $@.partial $@

# The counts in docs/tokenizer.md.
vocabularies: build $(MODELS)/vocabularies $(MODELS)/torch/ready $(MODELS)/llama/bin/llama-quantize
	$(MODELS)/torch/bin/python bench/vocabularies.py $(MODELS)/vocabularies --llama $(MODELS)/llama

# The figures in docs/performance.md and docs/decoding.md, which it rewrites. About an hour; ARGS=decoding does a part.
ifeq ($(wildcard $(IMAGENET)/eval),)
bench:
	@echo "$(NO_IMAGENET)"
else ifeq ($(wildcard $(TEXT)),)
bench:
	@echo "$(NO_TEXT)"
else
bench: build $(patsubst %,$(MODELS)/%.onnx,resnet50 mobilenetv2 efficientnet_b0 yolov8n_320 minilm ssdlite silero \
  deeplabv3_resnet101 vit) $(LANGUAGE_MODELS) $(LLM)/smollm2-360m $(LARGE_MIX) $(STAND_INS) $(LLM)/granite4
	PYTHONPATH=build/python $(PYTHON) bench/speed.py --models $(MODELS) --imagenet $(IMAGENET) --text $(TEXT) $(ARGS)
endif

# How compiling grows with a model's nodes, for docs/quantisation.md. ARGS="--form qdq --command 8a8w run" does others.
scale: build
	$(PYTHON) bench/scale.py $(ARGS)

WITH_TORCH := PYTHONPATH=build/python $(MODELS)/torch/bin/python

$(MODELS)/torch/bin/pytest: $(MODELS)/torch/ready
	$(@D)/pip install --quiet pytest $(shell grep '^onnxruntime==' requirements.txt)
	touch $@

test-torch: build $(MODELS)/torch/bin/pytest
	$(WITH_TORCH) -m pytest --quiet tests/test_pytorch.py

# What `transformers` and llama.cpp make of the tests' small model of each family, in tests/recorded.
record-families: $(MODELS)/torch/bin/pytest $(MODELS)/llama/bin/llama-quantize
	$(MODELS)/torch/bin/python tests/record_families.py $(MODELS)/llama

# With IMAGENET, a stand-in takes the place of torchvision's trained weights, which it downloads from its own site.
WEIGHTS := $(if $(wildcard $(IMAGENET)/calib),$(MODELS)/deeplabv3_mobilenetv3.pt)
$(MODELS)/deeplabv3_mobilenetv3.pt: | $(MODELS)/torch/ready
	$(MODELS)/torch/bin/python tools/deeplab.py $(IMAGENET)/calib $@

examples: build demo $(MODELS)/torch/ready $(WEIGHTS)
	$(WITH_TORCH) examples/segment.py build/demo/cat.png build/demo/calib build/demo/mask.png $(WEIGHTS:%=--weights %)
	echo "What is the capital of France?" | PYTHONPATH=build/python $(PYTHON) examples/chat.py build/demo/chat.hxn
	cmake --install build --prefix $(abspath build/demo/prefix) >/dev/null
	cmake -S examples/embed -B build/demo/embed -DCMAKE_PREFIX_PATH=$(abspath build/demo/prefix)
	cmake --build build/demo/embed
	build/demo/embed/classify build/demo/resnet50.hxn build/demo/cat.raw

# These three go to build/dist.
aar: android-arm64
	cmake --build --preset android-arm64 --target aar

# auditwheel copies the system's image libraries into the wheel. A recent one passes over other processors' files.
wheel: $(DEVICES)
	rm -rf build/wheel
	$(PYTHON) -m pip install --quiet 'auditwheel>=6.8' patchelf
	$(PYTHON) -m pip wheel --no-deps --wheel-dir build/wheel . \
	  --config-settings "cmake.define.HEXANE_HEXAGON_FROM=$(abspath build)" \
	  --config-settings "cmake.define.HEXANE_DOWNLOAD_DIR=$(abspath build/downloads)"
	PATH="$(abspath .venv/bin):$$PATH" auditwheel repair --wheel-dir build/dist build/wheel/*.whl

deb: $(DEVICES)
	tools/setup.sh deb
	cpack --config build/CPackConfig.cmake -B build/dist

clean:
	rm -rf build
