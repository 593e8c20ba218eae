/* c_client PACKAGE SOC [DEVICE]: describes a package, tries some misuse, then runs raw floats from stdin and prints the
 * output, and any warnings of it and of it scaled up. It exits with the status of hexane_open. */
#include <hexane/hexane.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

static void print_note(hexane_log_level level, const char* message, void* prefix) {
  if (level == HEXANE_LOG_NOTE) printf("%s: %s\n", (const char*)prefix, message);
}

static void report(const char* call, hexane_status status) {
  printf("%s: %d %s\n", call, status, status == HEXANE_OK ? "" : hexane_last_error());
}

static void print_warning(hexane_warning_kind kind, const char* tensor, const char* message, void* prefix) {
  printf("%s %s: %d %s\n", (const char*)prefix, tensor, kind, message);
}

int main(int argc, char** argv) {
  if (argc < 3) return EXIT_FAILURE;
#ifdef _WIN32
  _setmode(_fileno(stdin), _O_BINARY);
#endif
  hexane_set_log_handler(print_note, "logged");
  hexane_model* model = NULL;
  report("no size", hexane_open(argv[1], &(hexane_options){0}, &model));
  report("no path", hexane_open(NULL, NULL, &model));
  const hexane_status status = hexane_open(
      argv[1], &(hexane_options){.size = sizeof(hexane_options), .device = argv[3], .soc = argv[2]}, &model);
  report("open", status);
  if (status != HEXANE_OK) return status;

  const hexane_model_info* info = hexane_describe(model);
  const hexane_method_info* method = info->methods[0];
  printf("model: %s %s %s %d %s %s %zu\n", info->device, info->engine, info->soc, info->arch, method->name,
         method->inputs[0]->name, method->inputs[0]->rank);

  const size_t input_bytes = method->inputs[0]->bytes;
  const hexane_output output = {malloc(method->outputs[0]->bytes), method->outputs[0]->bytes};
  void* data = malloc(input_bytes);
  const hexane_input input = {data, fread(data, 1, input_bytes, stdin)};
  report("short input", hexane_run(model, NULL, &(hexane_input){data, 4}, 1, &output, 1));
  report("no outputs", hexane_run(model, NULL, &input, 1, NULL, 1));
  report("no method", hexane_run(model, "backward", &input, 1, &output, 1));
  report("no model", hexane_run(NULL, NULL, &input, 1, &output, 1));
  report("run", hexane_run(model, method->name, &input, 1, &output, 1));

  printf("output:");
  for (size_t i = 0; i < output.bytes / sizeof(float); ++i) printf(" %.9g", ((const float*)output.data)[i]);
  printf("\n");

  hexane_run_checked(model, NULL, &input, 1, &output, 1, print_warning, "as given");
  for (size_t i = 0; i < input_bytes / sizeof(float); ++i) ((float*)data)[i] *= 255;
  hexane_run_checked(model, NULL, &input, 1, &output, 1, print_warning, "scaled");
  free(data);
  free(output.data);
  hexane_close(model);
  hexane_close(NULL);
  return EXIT_SUCCESS;
}
