/* detect PACKAGE FRAMES: prints the likeliest object in each frame of a stream. PACKAGE is a YOLOv8 or YOLO11 that was
 * compiled with --camera nv12:WxH, and FRAMES is a file or a pipe of raw NV12 frames of that size.
 *
 * There are two slots, so that the next frame arrives, and the last one's results are read, while the DSP works. */
#include <hexane/hexane.h>
#include <stdio.h>
#include <stdlib.h>

enum { kSlots = 2, kBoxFields = 4 };

typedef struct {
  const hexane_buffer* frame; /* which the DSP reads in place */
  float* results;             /* [box and classes][anchors] */
  hexane_job* job;            /* null while the slot is free */
  size_t number;
} Slot;

static void print_best(const hexane_model_info* info, const Slot* slot) {
  const hexane_camera_info* camera = info->methods[0]->inputs[0]->camera;
  const hexane_tensor_info* output = info->methods[0]->outputs[0];
  const size_t anchors = (size_t)output->shape[2];
  size_t best = kBoxFields * anchors;
  for (size_t i = best; i < output->bytes / sizeof(float); ++i) {
    if (slot->results[i] > slot->results[best]) best = i;
  }
  /* The model's boxes are in its own input's pixels. */
  const float* box = slot->results + best % anchors;
  const double across = (double)camera->source.width / camera->target.width;
  const double down = (double)camera->source.height / camera->target.height;
  const size_t kind = best / anchors - kBoxFields;
  printf("frame %zu: class %zu %s, %.2f, at %.0f,%.0f, %.0fx%.0f\n", slot->number, kind,
         kind < info->label_count ? info->labels[kind] : "", slot->results[best],
         camera->source.left + ((double)box[0] - camera->target.left) * across,
         camera->source.top + ((double)box[anchors] - camera->target.top) * down, box[2 * anchors] * across,
         box[3 * anchors] * down);
}

/* These three return what went wrong, or null. */
static const char* finish(const hexane_model_info* info, Slot* slot) {
  if (slot->job == NULL) return NULL;
  const hexane_status status = hexane_wait(slot->job);
  slot->job = NULL;
  if (status == HEXANE_OK) print_best(info, slot);
  if (status == HEXANE_TIMED_OUT) printf("frame %zu: dropped\n", slot->number);
  return status == HEXANE_OK || status == HEXANE_TIMED_OUT ? NULL : hexane_last_error();
}

static const char* stream(hexane_model* model, FILE* file, Slot* slots) {
  const hexane_model_info* info = hexane_describe(model);
  const hexane_method_info* method = info->methods[0];
  for (size_t number = 0;; ++number) {
    Slot* slot = &slots[number % kSlots];
    const char* error = finish(info, slot);
    if (error != NULL) return error;

    /* A camera would write here itself, by slot->frame->fd; or hexane_import_buffer takes the camera's own buffers. */
    const size_t bytes = fread(slot->frame->data, 1, slot->frame->bytes, file);
    if (bytes < slot->frame->bytes) {
      error = finish(info, &slots[(number + 1) % kSlots]);
      return error != NULL ? error : bytes > 0 || ferror(file) ? "the last frame is cut short" : NULL;
    }
    const hexane_binding input = {.data = slot->frame->data, .bytes = bytes};
    const hexane_binding output = {.data = slot->results, .bytes = method->outputs[0]->bytes};
    /* An app would set timeout_ms too, to drop a frame that has grown stale. */
    const hexane_request request = {
        .size = sizeof request, .inputs = &input, .input_count = 1, .outputs = &output, .output_count = 1};
    slot->number = number;
    if (hexane_submit(model, &request, &slot->job) != HEXANE_OK) return hexane_last_error();
  }
}

static const char* prepare(hexane_model* model, Slot* slots) {
  const hexane_method_info* method = hexane_describe(model)->methods[0];
  if (method->input_count != 1 || method->inputs[0]->camera == NULL) return "compile the model with --camera";
  if (method->output_count != 1 || method->outputs[0]->type != HEXANE_FLOAT32 || method->outputs[0]->rank != 3 ||
      method->outputs[0]->shape[1] <= kBoxFields)
    return "the model must have one output, of boxes and scores for each anchor";
  for (Slot* slot = slots; slot < slots + kSlots; ++slot) {
    if (hexane_allocate_buffer(model, method->inputs[0]->bytes, &slot->frame) != HEXANE_OK) return hexane_last_error();
    slot->results = malloc(method->outputs[0]->bytes);
    if (slot->results == NULL) return "out of memory";
  }
  return NULL;
}

int main(int argc, char** argv) {
  FILE* file = argc == 3 ? fopen(argv[2], "rb") : NULL;
  if (file == NULL) {
    fputs("usage: detect PACKAGE FRAMES, where FRAMES is a file that exists\n", stderr);
    return 2;
  }
  Slot slots[kSlots] = {0};
  hexane_model* model = NULL;
  const char* error = hexane_open(argv[1], NULL, &model) == HEXANE_OK ? prepare(model, slots) : hexane_last_error();
  if (error == NULL) error = stream(model, file, slots);
  if (error != NULL) fprintf(stderr, "error: %s\n", error);
  for (Slot* slot = slots; slot < slots + kSlots; ++slot) {
    if (slot->job != NULL) hexane_wait(slot->job);
    hexane_free_buffer(slot->frame);
    free(slot->results);
  }
  hexane_close(model);
  fclose(file);
  return error != NULL;
}
