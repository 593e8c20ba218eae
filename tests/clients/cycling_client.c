/* cycling_client PACKAGE CYCLES: opens, runs and closes a package over and over. After each cycle it prints its
 * resident pages and its open file descriptors. */
#include <dirent.h>
#include <hexane/hexane.h>
#include <stdio.h>
#include <stdlib.h>

static int open_descriptors(void) {
  DIR* folder = opendir("/proc/self/fd");
  int count = 0;
  while (readdir(folder) != NULL) ++count;
  closedir(folder);
  return count;
}

static long resident_pages(void) {
  char line[256] = "";
  FILE* file = fopen("/proc/self/statm", "r");
  if (fgets(line, sizeof line, file) == NULL) abort();
  fclose(file);
  char* rest = NULL;
  strtol(line, &rest, 10);
  return strtol(rest, NULL, 10);
}

static hexane_status cycle(const char* path) {
  hexane_model* model = NULL;
  hexane_status status = hexane_open(path, NULL, &model);
  if (status != HEXANE_OK) return status;
  const hexane_method_info* method = hexane_describe(model)->methods[0];
  void* zeros = calloc(1, method->inputs[0]->bytes);
  const hexane_output output = {malloc(method->outputs[0]->bytes), method->outputs[0]->bytes};
  status = hexane_run(model, NULL, &(hexane_input){zeros, method->inputs[0]->bytes}, 1, &output, 1);
  free(zeros);
  free(output.data);
  hexane_close(model);
  return status;
}

int main(int argc, char** argv) {
  for (long left = argc == 3 ? strtol(argv[2], NULL, 10) : 0; left > 0; --left) {
    if (cycle(argv[1]) != HEXANE_OK) {
      fprintf(stderr, "%s\n", hexane_last_error());
      return EXIT_FAILURE;
    }
    printf("cycle %ld %d\n", resident_pages(), open_descriptors());
  }
  return EXIT_SUCCESS;
}
