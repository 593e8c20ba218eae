/* memory_client PACKAGE: opens a package from its bytes, damaged and whole, and runs it in awkward buffers. The first
 * input must be of floats, and no smaller than the first output. */
#include <hexane/hexane.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static hexane_model* open_bytes(const char* what, const void* data, size_t bytes) {
  hexane_model* model = NULL;
  const hexane_status status = hexane_open_memory(data, bytes, NULL, &model);
  printf("%s: %d %s\n", what, status, status == HEXANE_OK ? "" : hexane_last_error());
  return model;
}

/* Returns the output. */
static const char* run(hexane_model* model, char* input, char* output) {
  const hexane_method_info* method = hexane_describe(model)->methods[0];
  for (size_t i = 0; i < method->inputs[0]->bytes / sizeof(float); ++i)
    memcpy(input + i * sizeof(float), &(float){(float)(i % 7) - 3}, sizeof(float));
  if (hexane_run(model, NULL, &(hexane_input){input, method->inputs[0]->bytes}, 1,
                 &(hexane_output){output, method->outputs[0]->bytes}, 1) != HEXANE_OK) {
    puts(hexane_last_error());
    exit(EXIT_FAILURE);
  }
  return output;
}

int main(int argc, char** argv) {
  static _Alignas(16) char storage[1 << 20], first[1 << 16], second[1 << 16], expected[1 << 16];
  char* const package = storage + 1;
  FILE* file = argc > 1 ? fopen(argv[1], "rb") : NULL;
  if (file == NULL) return EXIT_FAILURE;
  const size_t bytes = fread(package, 1, sizeof(storage) - 2, file);
  fclose(file);

  open_bytes("null", NULL, bytes);
  open_bytes("empty", package, 0);
  open_bytes("header cut", package, 20);
  open_bytes("truncated", package, bytes - 1);
  open_bytes("too long", package, bytes + 1);
  package[100] ^= 1;
  open_bytes("index flipped", package, bytes);
  package[100] ^= 1;
  package[bytes - 1] ^= 1;
  open_bytes("blob flipped", package, bytes);
  package[bytes - 1] ^= 1;

  hexane_model* from_memory = open_bytes("whole", package, bytes);
  hexane_model* from_file = NULL;
  if (from_memory == NULL || hexane_open(argv[1], NULL, &from_file) != HEXANE_OK) return EXIT_FAILURE;
  const size_t size = hexane_describe(from_file)->methods[0]->outputs[0]->bytes;
  run(from_file, first, expected);
  printf("all zeros: %d\n", memcmp(expected, second, size) == 0);
  printf("equal: %d\n", memcmp(run(from_memory, first, second), expected, size) == 0);
  printf("equal unaligned: %d\n", memcmp(run(from_memory, first + 1, second + 3), expected, size) == 0);
  printf("equal in place: %d\n", memcmp(run(from_memory, first, first), expected, size) == 0);
  hexane_close(from_memory);
  hexane_close(from_file);
  return EXIT_SUCCESS;
}
