// The op table: one row for each op. An op means what ONNX's newest op of the same name does, unless a comment says
// otherwise. A node whose op or attributes are not listed here is opaque.
//
// HEXANE_OP(name, traits, attributes, shape rule, MAC count, decomposition)
// The traits are in ops.h, the longer lists of attributes in ops.cc, and the functions in rules.h. `none` is no function.

// clang-format off

// Only ONNX Runtime and QNN know what such a node does. Node::onnx holds it as the model had it.
HEXANE_OP(Opaque, kNone, "", none, imported_macs, none)

// Their inputs are the data, constant weights [outputs, ...] and a constant bias [outputs]. Linear multiplies the last
// axis by its weights or, with transA, the first of two.
HEXANE_OP(Conv,   kWeighted | kAbsorbsRelu, "group",  conv_shape,   weighted_macs, decompose_conv_3d)
HEXANE_OP(Linear, kWeighted | kAbsorbsRelu, "transA", linear_shape, weighted_macs, none)

// Other products.
HEXANE_OP(MatMul,        kTakesWeights, "",                       matmul_shape, matmul_macs,         none)
HEXANE_OP(Einsum,        kNone,         "equation",               none,         einsum_macs,         decompose_einsum)
HEXANE_OP(ConvTranspose, kTakesWeights, kConvTransposeAttributes, none,         conv_transpose_macs, decompose_conv_transpose)

// Pools. The first two, like Conv, slide the node's window.
HEXANE_OP(MaxPool,           kPool | kKeepsGains | kSelects,     "",                  pool_shape,        none, none)
HEXANE_OP(AveragePool,       kPool | kKeepsGains | kAbsorbsRelu, "count_include_pad", pool_shape,        none, none)
HEXANE_OP(GlobalMaxPool,     kPool | kKeepsGains | kSelects,     "",                  global_pool_shape, none, none)
HEXANE_OP(GlobalAveragePool, kPool | kKeepsGains | kAbsorbsRelu, "",                  global_pool_shape, none, none)

// Activation functions.
HEXANE_OP(Relu,            kPointwise | kKeepsGains,         "",            same_shape,      none, none)
HEXANE_OP(Celu,            kPointwise,                       "alpha",       same_shape,      none, none)
HEXANE_OP(Clip,            kPointwise | kTakesParameters,    "",            same_shape,      none, none)
HEXANE_OP(Elu,             kPointwise,                       "alpha",       same_shape,      none, none)
HEXANE_OP(Gelu,            kPointwise,                       "approximate", same_shape,      none, none)
HEXANE_OP(HardSigmoid,     kPointwise | kGivesProbabilities, "alpha beta",  same_shape,      none, none)
HEXANE_OP(HardSwish,       kPointwise,                       "",            same_shape,      none, none)
HEXANE_OP(LeakyRelu,       kPointwise,                       "alpha",       same_shape,      none, none)
HEXANE_OP(Mish,            kPointwise,                       "",            same_shape,      none, none)
HEXANE_OP(PRelu,           kPointwise,                       "",            broadcast_shape, none, none)
HEXANE_OP(QuickGelu,       kPointwise,                       "alpha",       same_shape,      none, none)
HEXANE_OP(Selu,            kPointwise,                       "alpha gamma", same_shape,      none, none)
HEXANE_OP(Shrink,          kPointwise,                       "bias lambd",  same_shape,      none, none)
HEXANE_OP(Sigmoid,         kPointwise | kGivesProbabilities, "",            same_shape,      none, none)
HEXANE_OP(Softplus,        kPointwise,                       "",            same_shape,      none, none)
HEXANE_OP(Softsign,        kPointwise,                       "",            same_shape,      none, none)
HEXANE_OP(Swish,           kPointwise,                       "alpha",       same_shape,      none, none)
HEXANE_OP(ThresholdedRelu, kPointwise,                       "alpha",       same_shape,      none, none)

// Other functions of one number.
HEXANE_OP(Abs,        kPointwise, "", same_shape, none, none)
HEXANE_OP(Acos,       kPointwise, "", same_shape, none, none)
HEXANE_OP(Acosh,      kPointwise, "", same_shape, none, none)
HEXANE_OP(Asin,       kPointwise, "", same_shape, none, none)
HEXANE_OP(Asinh,      kPointwise, "", same_shape, none, none)
HEXANE_OP(Atan,       kPointwise, "", same_shape, none, none)
HEXANE_OP(Atanh,      kPointwise, "", same_shape, none, none)
HEXANE_OP(Ceil,       kPointwise, "", same_shape, none, none)
HEXANE_OP(Cos,        kPointwise, "", same_shape, none, none)
HEXANE_OP(Cosh,       kPointwise, "", same_shape, none, none)
HEXANE_OP(Erf,        kPointwise, "", same_shape, none, none)
HEXANE_OP(Exp,        kPointwise, "", same_shape, none, none)
HEXANE_OP(Floor,      kPointwise, "", same_shape, none, none)
HEXANE_OP(Log,        kPointwise, "", same_shape, none, none)
HEXANE_OP(Neg,        kPointwise, "", same_shape, none, none)
HEXANE_OP(Reciprocal, kPointwise, "", same_shape, none, none)
HEXANE_OP(Round,      kPointwise, "", same_shape, none, none)
HEXANE_OP(Sign,       kPointwise, "", same_shape, none, none)
HEXANE_OP(Sin,        kPointwise, "", same_shape, none, none)
HEXANE_OP(Sinh,       kPointwise, "", same_shape, none, none)
HEXANE_OP(Sqrt,       kPointwise, "", same_shape, none, none)
HEXANE_OP(Tan,        kPointwise, "", same_shape, none, none)
HEXANE_OP(Tanh,       kPointwise, "", same_shape, none, none)

// Arithmetic, which broadcasts as NumPy does.
HEXANE_OP(Add,  kPointwise | kKeepsGains | kAbsorbsRelu, "",     broadcast_shape, none, none)
HEXANE_OP(Sub,  kPointwise,                              "",     broadcast_shape, none, none)
HEXANE_OP(Mul,  kPointwise,                              "",     broadcast_shape, none, none)
HEXANE_OP(Div,  kPointwise,                              "",     broadcast_shape, none, none)
HEXANE_OP(Mod,  kPointwise,                              "fmod", broadcast_shape, none, none)
HEXANE_OP(Pow,  kPointwise,                              "",     broadcast_shape, none, none)
HEXANE_OP(Max,  kPointwise,                              "",     broadcast_shape, none, decompose_variadic)
HEXANE_OP(Min,  kPointwise,                              "",     broadcast_shape, none, decompose_variadic)
HEXANE_OP(Sum,  kPointwise,                              "",     broadcast_shape, none, decompose_variadic)
HEXANE_OP(Mean, kPointwise,                              "",     broadcast_shape, none, decompose_variadic)

// Comparisons, logic and bits.
HEXANE_OP(Equal,          kPointwise | kGivesBools, "",                                broadcast_shape, none, none)
HEXANE_OP(Greater,        kPointwise | kGivesBools, "",                                broadcast_shape, none, none)
HEXANE_OP(GreaterOrEqual, kPointwise | kGivesBools, "",                                broadcast_shape, none, none)
HEXANE_OP(Less,           kPointwise | kGivesBools, "",                                broadcast_shape, none, none)
HEXANE_OP(LessOrEqual,    kPointwise | kGivesBools, "",                                broadcast_shape, none, none)
HEXANE_OP(And,            kPointwise | kGivesBools, "",                                broadcast_shape, none, none)
HEXANE_OP(Or,             kPointwise | kGivesBools, "",                                broadcast_shape, none, none)
HEXANE_OP(Xor,            kPointwise | kGivesBools, "",                                broadcast_shape, none, none)
HEXANE_OP(Not,            kPointwise | kGivesBools, "",                                same_shape,      none, none)
HEXANE_OP(IsNaN,          kPointwise | kGivesBools, "",                                same_shape,      none, none)
HEXANE_OP(IsInf,          kPointwise | kGivesBools, "detect_negative detect_positive", same_shape,      none, none)
HEXANE_OP(Where,          kPointwise,               "",                                broadcast_shape, none, none)
HEXANE_OP(BitShift,       kPointwise,               "direction",                       broadcast_shape, none, none)
HEXANE_OP(BitwiseAnd,     kPointwise,               "",                                broadcast_shape, none, none)
HEXANE_OP(BitwiseOr,      kPointwise,               "",                                broadcast_shape, none, none)
HEXANE_OP(BitwiseXor,     kPointwise,               "",                                broadcast_shape, none, none)
HEXANE_OP(BitwiseNot,     kPointwise,               "",                                same_shape,      none, none)

// Changes of type.
HEXANE_OP(Cast,             kPointwise,       "round_mode saturate to",                          same_shape, none, none)
HEXANE_OP(QuantizeLinear,   kTakesParameters, "axis block_size output_dtype precision saturate", none,       none, none)
HEXANE_OP(DequantizeLinear, kTakesParameters, "axis block_size output_dtype",                    none,       none, none)

// Reductions.
HEXANE_OP(ReduceMax,       kReduction | kSelects, kReduceAttributes, reduced_shape, none, decompose_reduction)
HEXANE_OP(ReduceMin,       kReduction | kSelects, kReduceAttributes, reduced_shape, none, decompose_reduction)
HEXANE_OP(ReduceSum,       kReduction,            kReduceAttributes, reduced_shape, none, decompose_reduction)
HEXANE_OP(ReduceMean,      kReduction,            kReduceAttributes, reduced_shape, none, decompose_reduction)
HEXANE_OP(ReduceProd,      kReduction,            kReduceAttributes, reduced_shape, none, decompose_reduction)
HEXANE_OP(ReduceL1,        kReduction,            kReduceAttributes, reduced_shape, none, decompose_reduction)
HEXANE_OP(ReduceL2,        kReduction,            kReduceAttributes, reduced_shape, none, decompose_reduction)
HEXANE_OP(ReduceSumSquare, kReduction,            kReduceAttributes, reduced_shape, none, decompose_reduction)
HEXANE_OP(ReduceLogSum,    kReduction,            kReduceAttributes, reduced_shape, none, decompose_reduction)
HEXANE_OP(ReduceLogSumExp, kReduction,            kReduceAttributes, reduced_shape, none, decompose_reduction)
HEXANE_OP(CumSum,          kNone,                 "exclusive reverse", same_shape,  none, none)

// Choices.
HEXANE_OP(ArgMax, kArgExtreme | kChooses, "axis keepdims select_last_index", none, none, none)
HEXANE_OP(ArgMin, kArgExtreme | kChooses, "axis keepdims select_last_index", none, none, none)
HEXANE_OP(TopK,   kChooses,               "axis largest sorted",             none, none, none)

// Softmax.
HEXANE_OP(Softmax,    kSoftmax | kGivesProbabilities, "axis", same_shape, none, none)
HEXANE_OP(LogSoftmax, kSoftmax,                       "axis", same_shape, none, decompose_log_softmax)

// Norms.
HEXANE_OP(LayerNormalization,    kRowNorm | kTakesWeights,     "axis epsilon stash_type",       same_shape, none, decompose_norm_statistics)
HEXANE_OP(RMSNormalization,      kRowNorm | kTakesWeights,     "axis epsilon stash_type",       same_shape, none, none)
HEXANE_OP(InstanceNormalization, kChannelNorm | kTakesWeights, "epsilon",                       same_shape, none, none)
HEXANE_OP(GroupNormalization,    kChannelNorm | kTakesWeights, "epsilon num_groups stash_type", same_shape, none, none)
HEXANE_OP(LpNormalization,       kNone,                        "axis p",                        same_shape, none, decompose_lp_normalisation)

// Data movement. A Reshape has one input, and its shape is that of its output.
HEXANE_OP(Reshape,         kSelects | kKeepsGains, "",                 reshaped_shape,   none, none)
HEXANE_OP(Transpose,       kSelects,               "perm",             transposed_shape, none, none)
HEXANE_OP(Concat,          kNone,                  "axis",             concat_shape,     none, none)
HEXANE_OP(Split,           kSelects,               "axis num_outputs", none,             none, none)
HEXANE_OP(Slice,           kSelects,               "",                 sliced_shape,     none, none)
HEXANE_OP(Pad,             kTakesParameters,       "mode",             padded_shape,     none, none)
HEXANE_OP(Expand,          kSelects,               "",                 none,             none, none)
HEXANE_OP(Tile,            kSelects,               "",                 none,             none, none)
HEXANE_OP(DepthToSpace,    kSelects,               "blocksize mode",   none,             none, none)
HEXANE_OP(SpaceToDepth,    kSelects,               "blocksize mode",   none,             none, none)
HEXANE_OP(Gather,          kSelects | kIndexed,    "axis",             gathered_shape,   none, none)
HEXANE_OP(GatherElements,  kSelects | kIndexed,    "axis",             none,             none, none)
HEXANE_OP(GatherND,        kSelects | kIndexed,    "batch_dims",       none,             none, none)
HEXANE_OP(ScatterElements, kIndexed,               "axis reduction",   same_shape,       none, none)
HEXANE_OP(ScatterND,       kIndexed,               "reduction",        same_shape,       none, none)

// Beside ONNX's values, nearest_mode may be "ceil_if_shrinking", which otherwise floors.
HEXANE_OP(Resize, kTakesParameters, kResizeAttributes, none, none, none)

HEXANE_OP(GridSample, kNone, "align_corners mode padding_mode", none, grid_sample_macs, none)

// Recurrent layers, with ONNX's default activations and layout.
HEXANE_OP(LSTM, kNone, "direction hidden_size",                     none, recurrent_macs, none)
HEXANE_OP(GRU,  kNone, "direction hidden_size linear_before_reset", none, recurrent_macs, none)

// Turns a camera's frame into an image that a model takes; see camera.h. It is added after quantising, and never exported.
HEXANE_OP(CameraFrame, kNone, "format colour_space size source target mean std", none, none, none)

// Fused ops of transformers. The skip norms are ONNX Runtime's, and BiasGelu is Gelu(first input + second).
HEXANE_OP(Attention,              kFused, kAttentionAttributes,                         attention_shape, attention_macs, decompose_attention)
HEXANE_OP(RotaryEmbedding,        kFused, "interleaved num_heads rotary_embedding_dim", same_shape,      none,           decompose_rope)
HEXANE_OP(SkipLayerNormalization, kFused, "epsilon",                                    same_shape,      none,           decompose_skip_norm)
HEXANE_OP(SkipRMSNormalization,   kFused, "epsilon",                                    same_shape,      none,           decompose_skip_norm)
HEXANE_OP(BiasGelu,               kFused, "approximate",                                same_shape,      none,           decompose_bias_gelu)

// A language model's own. Each takes and gives rows [1, tokens, channels], and all but Rope have state as their last input.
//
// Rope takes heads, side by side, and a constant inv_freq [size / 2]. With a second such constant, it uses that one
// throughout a text of more than `short_context` tokens.
//
// CachedAttention takes queries, keys and values, and a KV cache [2, kv_heads, context, size]. It appends to that, and
// attends causally over it: with a `window`, over so many of its last positions, which are all that need be kept.
//
// CausalConv is depthwise, with weights [channels, 1, taps] and a bias. Its state is the last rows [taps - 1, channels].
//
// GatedDeltaRule takes heads of queries, keys and values in one row; for each head of values b and a, and the weights
// A_log and dt_bias; and a state S [heads, key size, value size]. With q and k scaled to a length of 1, a token does
// S *= exp(-exp(A_log) softplus(a + dt_bias)), then S += sigmoid(b) k (v - k S), and gives q S / sqrt(key size).
HEXANE_OP(Rope,            kPositional, "interleaved short_context",                     same_shape,       none,             none)
HEXANE_OP(CachedAttention, kPositional, "scale softcap window score_range query_length", same_shape,       attention_macs,   none)
HEXANE_OP(CausalConv,      kPositional, "",                                              same_shape,       weighted_macs,    none)
HEXANE_OP(GatedDeltaRule,  kPositional, "",                                              delta_rule_shape, delta_rule_macs,  none)

// clang-format on
