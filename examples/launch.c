/* Launches any rocke code object through HIP, knowing nothing but its manifest.
 *
 *   cc -D__HIP_PLATFORM_AMD__ -I$ROCM_PATH/include launch.c -L$ROCM_PATH/lib -lamdhip64 -o launch
 *   ./launch scale.hsaco scale.json 4,1,1 x=x.bin x_size0=1000 x_stride0=4 factor=2.5 ...
 *
 * Each of the manifest's arguments is given by name: a number, or for a pointer a file of raw
 * bytes. Files of tensors that the kernel writes are written back. The contract is printed, and
 * keeping to it is the caller's duty.
 */
#include <hip/hip_runtime_api.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FAIL(...) (fprintf(stderr, "launch: " __VA_ARGS__), fputc('\n', stderr), exit(1))
#define HIP(call)                                                           \
  do {                                                                      \
    hipError_t status = (call);                                             \
    if (status != hipSuccess) FAIL("%s: %s", #call, hipGetErrorName(status)); \
  } while (0)
#define EACH(item, list) for (Json item = next(list); item; item = next(after(item)))

/* Just enough JSON for a manifest. A value is a pointer to its first character. */
typedef const char *Json;

static Json after(Json at) {
  int depth = 0;
  do {
    if (!*at) FAIL("the manifest is cut short");
    if (*at == '"') {
      for (at++; *at && *at != '"'; at++) at += *at == '\\' && at[1];
      at += *at != 0;
    } else if (strchr("[{", *at)) depth++, at++;
    else if (strchr("]}", *at)) depth--, at++;
    else at += depth ? 1 : strcspn(at, ",]} \r\n");
  } while (depth > 0);
  return at;
}

/* What follows an opening bracket, a comma or a colon; NULL at a closing bracket. */
static Json next(Json at) {
  at += strspn(at, " \t\r\n");
  if (*at && strchr("[{,:", *at)) at += 1 + strspn(at + 1, " \t\r\n");
  return strchr("]}", *at) ? NULL : at;
}

static int length(Json string) { return (int)(after(string) - string) - 2; }

static int is(Json string, const char *word) {
  return length(string) == (int)strlen(word) && !strncmp(string + 1, word, strlen(word));
}

static Json find(Json object, const char *name) {
  for (Json key = next(object), value; key && (value = next(after(key))); key = next(after(value)))
    if (is(key, name)) return value;
  return NULL;
}

static Json field(Json object, const char *name) {
  Json value = find(object, name);
  if (!value) FAIL("the manifest has no %s", name);
  return value;
}

static char *read_file(const char *path, size_t *size) {
  FILE *file = fopen(path, "rb");
  if (!file || fseek(file, 0, SEEK_END)) FAIL("cannot read %s", path);
  *size = (size_t)ftell(file);
  char *content = calloc(*size + 1, 1);
  rewind(file);
  if (!content || fread(content, 1, *size, file) != *size) FAIL("cannot read %s", path);
  fclose(file);
  return content;
}

static const char *given(char **words, Json name) {
  for (int n = length(name); *words; words++)
    if (!strncmp(*words, name + 1, n) && (*words)[n] == '=') return *words + n + 1;
  FAIL("give %.*s=...", length(name), name + 1);
}

static int is_written(Json manifest, Json name) {
  EACH(parameter, field(manifest, "parameters"))
    if (!strncmp(field(parameter, "name"), name, length(name) + 2))
      return *field(parameter, "written") == 't';
  return 0;
}

/* HIP launches some grids whose workgroups the GPU cannot number. Old manifests lack the key. */
static void check_grid(Json manifest, const unsigned long long *grid) {
  Json limits = find(manifest, "max_grid");
  Json limit = limits ? next(limits) : NULL;
  for (int axis = 0; axis < 3; axis++) {
    unsigned long long most = limit ? strtoull(limit, NULL, 10) : UINT32_MAX;
    if (grid[axis] > most)
      FAIL("the grid has %llu workgroups along axis %d, and the limit is %llu; split the launch",
           grid[axis], axis, most);
    if (limit) limit = next(after(limit));
  }
}

typedef struct Output {
  const char *path;
  void *host, *device;
  size_t size;
  struct Output *next;
} Output;

int main(int argc, char **argv) {
  unsigned long long grid[3] = {1, 1, 1};
  if (argc < 4 || sscanf(argv[3], "%llu,%llu,%llu", grid, grid + 1, grid + 2) < 1)
    FAIL("usage: launch KERNEL.hsaco KERNEL.json X[,Y[,Z]] NAME=VALUE...");
  size_t size;
  const char *code = read_file(argv[1], &size);
  Json manifest = read_file(argv[2], &size);
  if (atoi(field(manifest, "format")) != 1) FAIL("the manifest is not of format 1");
  if (*field(manifest, "hardware_ready") != 't') FAIL("the code object is not fit for hardware");
  check_grid(manifest, grid);
  EACH(fact, field(manifest, "contract"))
    printf("assuming that %.*s\n", length(field(fact, "says")), field(fact, "says") + 1);

  size_t kernarg_bytes = atoi(field(manifest, "kernarg_bytes"));
  char *kernarg = calloc(kernarg_bytes + 1, 1);
  Output *outputs = NULL;
  EACH(argument, field(manifest, "arguments")) {
    const char *text = given(argv + 4, field(argument, "name"));
    Json type = field(argument, "type");
    union { void *pointer; float fp32; double fp64; uint64_t bits; } value = {.bits = 0};
    if (is(type, "pointer")) {
      char *host = read_file(text, &size);
      HIP(hipMalloc(&value.pointer, size));
      HIP(hipMemcpyHtoD(value.pointer, host, size));
      if (is_written(manifest, field(argument, "parameter"))) {
        Output *output = malloc(sizeof *output);
        *output = (Output){text, host, value.pointer, size, outputs};
        outputs = output;
      }
    } else if (is(type, "fp32")) value.fp32 = strtof(text, NULL);
    else if (is(type, "fp64")) value.fp64 = strtod(text, NULL);
    else value.bits = strtoull(text, NULL, 0); /* narrower floats are given as their bits */
    size_t offset = atoi(field(argument, "offset")), bytes = atoi(field(argument, "size"));
    if (bytes > sizeof value || offset > kernarg_bytes || bytes > kernarg_bytes - offset)
      FAIL("the manifest is damaged");
    memcpy(kernarg + offset, &value, bytes);
  }

  char symbol[1024];
  snprintf(symbol, sizeof symbol, "%.*s", length(field(manifest, "symbol")),
           field(manifest, "symbol") + 1);
  hipModule_t module;
  hipFunction_t function;
  HIP(hipModuleLoadData(&module, code));
  HIP(hipModuleGetFunction(&function, module, symbol));
  void *extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, kernarg, HIP_LAUNCH_PARAM_BUFFER_SIZE,
                   &kernarg_bytes, HIP_LAUNCH_PARAM_END};
  unsigned threads = atoi(next(field(manifest, "workgroup_size")));
  unsigned lds_bytes = atoi(field(manifest, "dynamic_lds_bytes"));
  if (grid[0] && grid[1] && grid[2])
    HIP(hipModuleLaunchKernel(function, grid[0], grid[1], grid[2], threads, 1, 1, lds_bytes, NULL,
                              NULL, extra));
  HIP(hipStreamSynchronize(NULL));

  for (Output *output = outputs; output; output = output->next) {
    HIP(hipMemcpyDtoH(output->host, output->device, output->size));
    FILE *file = fopen(output->path, "wb");
    if (!file || fwrite(output->host, 1, output->size, file) != output->size || fclose(file))
      FAIL("cannot write %s", output->path);
  }
  return 0;
}
