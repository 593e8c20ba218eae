// The compiler's flags. CompileOptions, the command line, Python's keywords and the cache's key come from these rows:
//
//   HEXANE_FLAG(type, field, default, key, names, placeholder, help)
//
// `key` is kInKey if the flag can change a package, and kNotInKey if it cannot. A list takes its flag several times, or
// commas if its placeholder has one. The flags that name a compile's files and device are in app/flags.inc.
HEXANE_FLAG(Strings, socs, {}, kInKey, "-m,--soc,--soc-model", "SOC,...",
            "The chips to compile for; auto asks the device")
HEXANE_FLAG(Strings, engines, {}, kInKey, "--engine", "ENGINE,...",
            "hvx (the default), qnn or cpu, in order of preference")
HEXANE_FLAG(std::string, recipe, "auto", kInKey, "--quant", "RECIPE",
            "auto (the default), 8a8w, 16a8w, 16a4w, 16a16w; with qnn also fp16; for a language model also q8, q4 or "
            "16a4w_block")
HEXANE_FLAG(Strings, node_recipes, {}, kInKey, "--quant-node", "PATTERN=RECIPE",
            "Another recipe for the nodes of this name or glob")
HEXANE_FLAG(Defaulted<double>, target_sqnr, {35}, kInKey, "--target-sqnr", "DB",
            "What auto aims for at the outputs; by default 35")
HEXANE_FLAG(Strings, shapes, {}, kInKey, "--shape", "NAME=1x3x224x224",
            "An input's shape; each further shape of it adds a method")
HEXANE_FLAG(Strings, fixed_inputs, {}, kInKey, "--fix", "NAME=VALUE",
            "An input that always has this value, such as a sample rate")
HEXANE_FLAG(Strings, states, {}, kInKey, "--state", "OUTPUT:INPUT", "An output that is an input of the next run")
HEXANE_FLAG(Strings, max_lengths, {}, kInKey, "--max-length", "OUTPUT=N",
            "The bound of an output whose length depends on the data; by default the most that it can have")
HEXANE_FLAG(Strings, cameras, {}, kInKey, "--camera", "[NAME=]FORMAT:WxH",
            "hvx: take frames of nv12, nv21, rgb, bgr or rgba; the first two may end in :bt601, :bt709 or :jfif")
HEXANE_FLAG(std::vector<float>, mean, {}, kInKey, "--mean", "R,G,B", "Subtracted from images scaled to 0..1")
HEXANE_FLAG(std::vector<float>, std, {}, kInKey, "--std", "R,G,B", "What images are then divided by")
HEXANE_FLAG(std::string, fit, "", kInKey, "--fit", "crop|stretch|letterbox",
            "How an image gets the input's size; by default classifiers crop")
HEXANE_FLAG(bool, no_fallback, false, kInKey, "--no-fallback", "", "Fail if the NPU cannot run a node")
HEXANE_FLAG(Strings, adapters, {}, kInKey, "--lora", "PATH",
            "Language models: a LoRA adapter to merge, as a PEFT folder, a Hugging Face name or a GGUF file")
HEXANE_FLAG(std::optional<std::string>, mode, {}, kInKey, "--model-mode", "MODE",
            "Language models: kv, hybrid (the default on qnn) or lookahead (on hvx)")
HEXANE_FLAG(Defaulted<int64_t>, prefill_tokens, {128}, kInKey, "--prefill-ar-len", "N",
            "Tokens of a prompt in one step; by default 128")
HEXANE_FLAG(Defaulted<int64_t>, context, {1024}, kInKey, "--max-seq-len", "N",
            "The most tokens of a text; by default 1024")
HEXANE_FLAG(Defaulted<int64_t>, group, {32}, kInKey, "--group-size", "32|64|128",
            "Activations that share a scale; by default 32")
HEXANE_FLAG(Defaulted<std::string>, kv_bits, {"auto"}, kInKey, "--kv-bits", "auto|8|16",
            "hvx: the KV cache's bits; by default 8 in each layer where that is harmless")
HEXANE_FLAG(Defaulted<std::string>, coarse_head, {"auto"}, kInKey, "--coarse-head", "auto|on|off",
            "hvx: whether a 2-bit copy of the head picks the tokens to score")
HEXANE_FLAG(std::optional<int64_t>, shards, {}, kInKey, "--num-sharding", "N",
            "qnn: contexts that share the layers; by default as few as fit")
HEXANE_FLAG(std::string, weight_sharing, "auto", kInKey, "--weight-sharing", "auto|on|off",
            "qnn: whether methods share one copy of the weights")
HEXANE_FLAG(bool, no_cache, false, kNotInKey, "--no-cache", "", "qnn: do not use the compile cache")
HEXANE_FLAG(Path, cache_folder, {}, kNotInKey, "--cache-dir", "DIR", "qnn: the cache's folder")
HEXANE_FLAG(std::string, graph, "forward", kInKey, "--graph", "NAME",
            "A bare context binary's graph, if it has several")
HEXANE_FLAG(Strings, graph_inputs, {}, kInKey, "--graph-input", "NAME=TYPE:SHAPE", "Its next input")
HEXANE_FLAG(Strings, graph_outputs, {}, kInKey, "--graph-output", "NAME=TYPE:SHAPE", "Its next output")
// The key has the chosen chips' rows instead of this file's name.
HEXANE_FLAG(Path, soc_file, {}, kNotInKey, "--soc-file", "FILE", "A TOML file of further SoCs")
HEXANE_FLAG(Path, dump_graphs, {}, kNotInKey, "--dump-graphs", "DIR", "Write the graph there after each pass")
#undef HEXANE_FLAG
