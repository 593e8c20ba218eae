/* Hexane's C API: open a package, and run its methods or generate text. Programs written against one release work with
 * later ones.
 *
 * A function that can fail returns a status, and hexane_last_error then says what went wrong and what to do.
 * Strings and shapes that a model returns live as long as the model. Threads may share a model; their runs take turns.
 * On Windows, paths are UTF-8 whatever the code page.
 */
#ifndef HEXANE_HEXANE_H
#define HEXANE_HEXANE_H

#include <stddef.h>
#include <stdint.h>

#if !defined(_WIN32)
#define HEXANE_API __attribute__((visibility("default")))
#elif defined(HEXANE_BUILDING_LIBRARY)
#define HEXANE_API __declspec(dllexport)
#else
#define HEXANE_API __declspec(dllimport)
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum hexane_status {
  HEXANE_OK = 0,
  HEXANE_FAILED = 1,
  HEXANE_INVALID_ARGUMENT = 2,
  HEXANE_DOES_NOT_FIT = 3 /* the package has no target that this device can run */
} hexane_status;

/* Numbered as in ONNX. */
typedef enum hexane_type {
  HEXANE_FLOAT32 = 1,
  HEXANE_UINT8 = 2,
  HEXANE_INT8 = 3,
  HEXANE_UINT16 = 4,
  HEXANE_INT16 = 5,
  HEXANE_INT32 = 6,
  HEXANE_INT64 = 7,
  HEXANE_BOOL = 9,
  HEXANE_FLOAT16 = 10,
  HEXANE_FLOAT64 = 11,
  HEXANE_UINT32 = 12,
  HEXANE_UINT64 = 13
} hexane_type;

typedef enum hexane_log_level { HEXANE_LOG_DEBUG = 0, HEXANE_LOG_NOTE = 1 } hexane_log_level;

typedef struct hexane_model hexane_model;

/* Zero or null means the default. Later releases add fields at the end. */
typedef struct hexane_options {
  size_t size;          /* sizeof(hexane_options) */
  const char* device;   /* "local", "sim" or "host"; by default "local" where there is an NPU, else "sim" */
  const char* soc;      /* the SoC that "sim" and "host" emulate; by default that of the package's first target */
  const char* soc_file; /* a TOML file of further SoCs */
  int32_t threads;      /* 1 to 8; by default one for each HVX context */
  /* The rest are for the qnn engine. */
  const char* performance_mode; /* one of QNN's; by default "burst" */
  const char* priority;         /* "low", "normal", "normal_high" or "high" */
  const char* cache_dir;        /* where context binaries are unpacked; an app names its own cache folder */
} hexane_options;

/* The library owns the three kinds of description below, and later releases add fields at their ends. */
typedef struct hexane_tensor_info {
  const char* name;
  hexane_type type;
  size_t rank;
  const int64_t* shape;
  size_t bytes;
} hexane_tensor_info;

typedef struct hexane_method_info {
  const char* name;
  size_t input_count;
  const hexane_tensor_info* const* inputs;
  size_t output_count;
  const hexane_tensor_info* const* outputs;
} hexane_method_info;

typedef struct hexane_model_info {
  const char* device; /* where it runs */
  const char* engine; /* this and the next two: the target that was chosen */
  const char* soc;
  int32_t arch;
  size_t method_count;
  const hexane_method_info* const* methods;
  size_t channel_count; /* of mean and std, which turn an image scaled to 0..1 into an input; 1 serves all channels */
  const float* mean;
  const float* std;
  size_t label_count;
  const char* const* labels;
  size_t context_tokens; /* the most that a language model's prompt and reply may have together; 0 for other models */
} hexane_model_info;

/* A dense row-major tensor in the model's own type and layout. */
typedef struct hexane_input {
  const void* data;
  size_t bytes;
} hexane_input;

typedef struct hexane_output {
  void* data;
  size_t bytes;
} hexane_output;

typedef enum hexane_warning_kind {
  HEXANE_WARNING_NOT_FINITE = 0, /* NaNs or infinities */
  HEXANE_WARNING_TOO_LARGE = 1,  /* an input, beside the calibration samples */
  HEXANE_WARNING_TOO_SMALL = 2,
  HEXANE_WARNING_CLIPPED = 3 /* an output, or a value that passes between the NPU and the CPU */
} hexane_warning_kind;

/* A reason to doubt a run's outputs. The strings last until the handler returns. */
typedef void (*hexane_warning_handler)(hexane_warning_kind kind, const char* tensor, const char* message,
                                       void* context);

/* A special token that a message spells out, such as <|im_end|>, stays plain text. */
typedef struct hexane_message {
  const char* role; /* "system", "user" or "assistant" */
  const char* content;
} hexane_message;

/* What a language model is asked. Zero means no limit, so a zeroed one takes the likeliest token until the reply ends.
 * hexane_default_sampling fills in the model's own sampling. Later releases add fields at the end. */
typedef struct hexane_generation {
  size_t size;                    /* sizeof(hexane_generation) */
  const hexane_message* messages; /* the whole chat so far; or null, and then */
  size_t message_count;
  const char* text; /* a text to continue, which may spell out special tokens */
  size_t max_tokens;
  float temperature;
  int32_t top_k;
  float top_p;
  float min_p;
  uint64_t seed;
  float max_tokens_per_second;
  int32_t thinking;          /* for models such as Qwen3: 1 is on, -1 off, and 0 as the model has it */
  double repetition_penalty; /* 0 and 1 are none. A float would leave padding for a later field to fall in. */
} hexane_generation;

typedef enum hexane_stop {
  HEXANE_STOP_END = 0,   /* the model ended its reply */
  HEXANE_STOP_LIMIT = 1, /* at max_tokens */
  HEXANE_STOP_FULL = 2,  /* at context_tokens */
  HEXANE_STOP_CANCELLED = 3
} hexane_stop;

/* Called for each token, with the UTF-8 text that it completes, which may be empty. Returning other than 0 cancels. Of
 * Hexane's functions it may call only hexane_cancel. */
typedef int (*hexane_token_handler)(int32_t token, const char* text, size_t bytes, void* context);

HEXANE_API const char* hexane_version(void);

/* The message of this thread's last failure. */
HEXANE_API const char* hexane_last_error(void);

/* The handler may be called from any thread, one call at a time, and must not call into Hexane.
 * Null restores the default, which writes notes to stderr. */
HEXANE_API void hexane_set_log_handler(void (*handler)(hexane_log_level level, const char* message, void* context),
                                       void* context);

/* Verifies the package, picks its best target for the device, and loads that. `options` may be null. */
HEXANE_API hexane_status hexane_open(const char* path, const hexane_options* options, hexane_model** model);

/* The same, for a package in memory, at any alignment. The bytes stay the caller's, who must keep them readable and
 * unchanged until hexane_close: the model reads them again, as when the DSP restarts. A qnn target cannot run on "host"
 * this way, since that takes the files that were written beside the package. */
HEXANE_API hexane_status hexane_open_memory(const void* data, size_t bytes, const hexane_options* options,
                                            hexane_model** model);

HEXANE_API void hexane_close(hexane_model* model);

HEXANE_API const hexane_model_info* hexane_describe(const hexane_model* model);

/* Runs one inference. A null `method` means the first. The buffers are the caller's, and are used only during the call.
 * An output may share an input's buffer, as a stream's state does. After a failure, the outputs hold nothing of use. */
HEXANE_API hexane_status hexane_run(hexane_model* model, const char* method, const hexane_input* inputs,
                                    size_t input_count, const hexane_output* outputs, size_t output_count);

/* The same, and then calls `handler` for each input that is unlike the calibration samples and each output that was
 * clipped. A warning is no failure. The checks read each tensor a few times on the CPU; a null handler asks for none.
 */
HEXANE_API hexane_status hexane_run_checked(hexane_model* model, const char* method, const hexane_input* inputs,
                                            size_t input_count, const hexane_output* outputs, size_t output_count,
                                            hexane_warning_handler handler, void* context);

/* Sets temperature, top_k, top_p, min_p and repetition_penalty to the package's defaults, and the seed to a random
 * one, as `hexane chat` does. Set `size` first. The other fields are kept. */
HEXANE_API hexane_status hexane_default_sampling(const hexane_model* model, hexane_generation* generation);

/* Streams a language model's reply. The model keeps the last text in a prefix cache, and computes only what this one
 * does not share with it, so a chat costs no more than its new turn. `stop` may be null. */
HEXANE_API hexane_status hexane_generate(hexane_model* model, const hexane_generation* generation,
                                         hexane_token_handler handler, void* context, hexane_stop* stop);

/* Ends, after their current step, the calls of hexane_generate that have begun on this model. Any thread or signal
 * handler may call it. */
HEXANE_API void hexane_cancel(hexane_model* model);

#ifdef __cplusplus
}
#endif

#endif /* HEXANE_HEXANE_H */
