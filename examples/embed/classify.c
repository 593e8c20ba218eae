/* classify PACKAGE INPUT: prints the best class of a model with one input and one output. INPUT holds the input's raw
 * bytes. */
#include <hexane/hexane.h>
#include <stdio.h>
#include <stdlib.h>

/* Returns what went wrong, or null. */
static const char* classify(hexane_model* model, FILE* file) {
  const hexane_model_info* info = hexane_describe(model);
  const hexane_method_info* method = info->methods[0];
  if (method->input_count != 1 || method->output_count != 1 || method->outputs[0]->type != HEXANE_FLOAT32)
    return "the model must have one input, and one output of float32";

  void* data = malloc(method->inputs[0]->bytes + 1);
  float* scores = malloc(method->outputs[0]->bytes);
  const char* error = data == NULL || scores == NULL ? "out of memory" : NULL;
  if (error == NULL) {
    /* Hexane refuses a file that is a byte too long, or any too short. */
    const hexane_input input = {data, fread(data, 1, method->inputs[0]->bytes + 1, file)};
    const hexane_output output = {scores, method->outputs[0]->bytes};
    if (hexane_run(model, NULL, &input, 1, &output, 1) != HEXANE_OK) error = hexane_last_error();
  }
  if (error == NULL) {
    size_t best = 0;
    for (size_t i = 1; i < method->outputs[0]->bytes / sizeof(float); ++i) {
      if (scores[i] > scores[best]) best = i;
    }
    printf("on %s: class %zu %s\n", info->device, best, best < info->label_count ? info->labels[best] : "");
  }
  free(data);
  free(scores);
  return error;
}

int main(int argc, char** argv) {
  FILE* file = argc == 3 ? fopen(argv[2], "rb") : NULL;
  if (file == NULL) {
    fputs("usage: classify PACKAGE INPUT, where INPUT is a file that exists\n", stderr);
    return 2;
  }
  hexane_model* model = NULL;
  const char* error = hexane_open(argv[1], NULL, &model) == HEXANE_OK ? classify(model, file) : hexane_last_error();
  if (error != NULL) fprintf(stderr, "error: %s\n", error);
  hexane_close(model);
  fclose(file);
  return error != NULL;
}
