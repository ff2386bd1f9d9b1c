/* Stands in for libcuda (-DCUDA) or libamdhip64. It is compiled against the makers' own headers,
 * so its prototypes, structures and constants are theirs. It has two devices, whose memory is the
 * host's, and it refuses what the headers say that the real library refuses. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef CUDA
#include <cuda.h>
typedef CUresult Status;
#define OK CUDA_SUCCESS
#define BAD_VALUE CUDA_ERROR_INVALID_VALUE
#define BAD_CONTEXT CUDA_ERROR_INVALID_CONTEXT
#define BAD_IMAGE CUDA_ERROR_INVALID_PTX
#define NO_DEVICE CUDA_ERROR_NO_DEVICE
#define FAULT CUDA_ERROR_ILLEGAL_ADDRESS
#define NO_TIMING CU_EVENT_DISABLE_TIMING
static __thread int stack[8], depth;
#define CURRENT (depth ? stack[depth - 1] : -1)
#else
#include <hip/hip_runtime_api.h>
typedef hipError_t Status;
#define OK hipSuccess
#define BAD_VALUE hipErrorInvalidValue
#define BAD_CONTEXT hipErrorInvalidContext
#define BAD_IMAGE hipErrorNoBinaryForGpu
#define NO_DEVICE hipErrorNoDevice
#define FAULT hipErrorIllegalAddress
#define NO_TIMING hipEventDisableTiming
static __thread int selected;
#define CURRENT selected
#endif

#define REQUIRE(condition, status) if (!(condition)) return status
#define NEEDS_CONTEXT REQUIRE(CURRENT >= 0, BAD_CONTEXT)
#define NOTE(...) if (on_call) { char text[200]; snprintf(text, 200, __VA_ARGS__); on_call(text); }

/* Set or read by the tests. */
int devices = 2, refuse_images, local_bytes, faulted, capability = 90, live_blocks, live_events, capturing;
int delay; /* on_launch may set it, to make its launch as long as this many more */
char architecture[64] = "gfx942:sramecc+:xnack-";
void (*on_call)(const char *);
void (*on_launch)(const void *image, unsigned *shape, void *stream, void *arguments, size_t size);
int current_device(void) { return CURRENT; }

typedef struct { const void *image; int device, lds_limit; } Module;
typedef struct { unsigned flags; int launches; } Event;
static struct { char *start; size_t size; } blocks[256];
static int launches;

static Status allocate(void **result, size_t size) {
  NEEDS_CONTEXT;
  REQUIRE(size, BAD_VALUE);
  int n = 0;
  while (blocks[n].start) n++;
  *result = blocks[n].start = memset(aligned_alloc(256, (size + 255) / 256 * 256), 0xCD, size);
  blocks[n].size = size, live_blocks++;
  NOTE("allocate");
  return OK;
}

static int block_of(const char *start, size_t size) {
  for (int n = 0; n < 256; n++)
    if (blocks[n].start && blocks[n].start <= start && start + size <= blocks[n].start + blocks[n].size)
      return n;
  return -1;
}

static Status release(void *start) {
  int n = block_of(start, 1);
  REQUIRE(n >= 0 && blocks[n].start == start, BAD_VALUE);
  free(start), blocks[n].start = NULL, live_blocks--;
  return OK;
}

static Status copy(void *to, const void *from, const void *on_device, size_t size) {
  NEEDS_CONTEXT;
  REQUIRE(block_of(on_device, size) >= 0, BAD_VALUE);
  memcpy(to, from, size);
  NOTE("copy");
  return OK;
}

/* The source may be a test's array that only claims to be on the device. */
static Status copy_within(void *to, const void *from, size_t size, void *stream) {
  NEEDS_CONTEXT;
  REQUIRE(block_of(to, size) >= 0, BAD_VALUE);
  memcpy(to, from, size);
  NOTE("copy in %lx", (long)stream);
  return OK;
}

static Status fill(void *start, int word, size_t count, void *stream) {
  NEEDS_CONTEXT;
  for (size_t n = 0; n < count; n++) ((int *)start)[n] = word;
  NOTE("fill in %lx", (long)stream);
  return OK;
}

static Status load(void *result, const void *image) {
  NEEDS_CONTEXT;
  REQUIRE(!refuse_images, BAD_IMAGE);
  Module *module = *(Module **)result = malloc(sizeof *module);
  *module = (Module){image, CURRENT, 48 * 1024};
  NOTE("load on %d", CURRENT);
  return OK;
}

static Status launch(void *function, unsigned *shape, void *stream, void *arguments, size_t size) {
  Module *module = function;
  REQUIRE(module->device == CURRENT, BAD_CONTEXT);
  for (int n = 0; n < 6; n++) REQUIRE(shape[n], BAD_VALUE);
  REQUIRE(shape[6] <= (unsigned)module->lds_limit, BAD_VALUE);
  launches++;
  NOTE("launch on %d in %lx", CURRENT, (long)stream);
  if (on_launch) on_launch(module->image, shape, stream, arguments, size);
  else if (getenv("PRINT_LAUNCH")) {
    for (int n = 0; n < 7; n++) printf("%u ", shape[n]);
    for (size_t n = 0; n < size; n++) printf("%02x", ((unsigned char *)arguments)[n]);
  }
  launches += delay, delay = 0;
  return OK;
}

static Status synchronize(void *stream) { NEEDS_CONTEXT; NOTE("wait for %lx", (long)stream); return faulted && launches ? FAULT : OK; }
static Status create(void *result, unsigned flags) {
  NEEDS_CONTEXT;
  REQUIRE(!flags || flags == NO_TIMING, BAD_VALUE);
  *(*(Event **)result = malloc(sizeof(Event))) = (Event){flags, -1};
  live_events++;
  return OK;
}
static Status destroy(void *event) { free(event), live_events--; return OK; }
static Status record(void *event, void *stream) { ((Event *)event)->launches = launches; NOTE("record in %lx", (long)stream); return OK; }
static Status follow(void *stream, void *event, unsigned flags) {
  REQUIRE(!flags && ((Event *)event)->launches >= 0, BAD_VALUE);
  NOTE("%lx follows", (long)stream);
  return OK;
}
/* Each launch takes a quarter of a millisecond. */
static Status elapsed(float *ms, void *start, void *end) {
  Event *first = start, *last = end;
  REQUIRE(!first->flags && !last->flags && first->launches >= 0 && last->launches >= 0, BAD_VALUE);
  *ms = 0.25f * (last->launches - first->launches);
  return OK;
}
static const char *name_of(Status status) {
  return status == BAD_VALUE ? "BAD_VALUE" : status == BAD_CONTEXT ? "BAD_CONTEXT"
       : status == BAD_IMAGE ? "BAD_IMAGE" : status == NO_DEVICE ? "NO_DEVICE"
       : status == FAULT ? "FAULT" : NULL;
}

#ifdef CUDA
Status cuInit(unsigned flags) { return flags ? BAD_VALUE : devices ? OK : NO_DEVICE; }
Status cuGetErrorName(Status status, const char **name) { *name = name_of(status); return OK; }
Status cuDeviceGetCount(int *count) { *count = devices; return OK; }
Status cuDeviceGet(CUdevice *device, int index) { *device = index; return OK; }
Status cuDeviceGetName(char *name, int size, CUdevice device) { snprintf(name, size, "Stand-in %d", device); return OK; }
Status cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
  if (which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *value = 100 + device;
  else if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) *value = capability / 10;
  else if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) *value = capability % 10;
  else return BAD_VALUE;
  return OK;
}
Status cuPointerGetAttribute(void *value, CUpointer_attribute which, CUdeviceptr address) {
  REQUIRE(which == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL && address >> 32, BAD_VALUE);
  *(int *)value = 1;
  return OK;
}
/* Contexts lie above 2^32, so that one cut to an int shows. */
#define CONTEXTS (1L << 40)
Status cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { *context = (CUcontext)(CONTEXTS + device); return OK; }
Status cuCtxGetCurrent(CUcontext *context) { *context = depth ? (CUcontext)(CONTEXTS + CURRENT) : NULL; return OK; }
Status cuCtxGetDevice(CUdevice *device) { NEEDS_CONTEXT; *device = CURRENT; return OK; }
Status cuCtxPushCurrent(CUcontext context) {
  REQUIRE((long)context >= CONTEXTS && depth < 8, BAD_CONTEXT);
  stack[depth++] = (long)context - CONTEXTS;
  return OK;
}
Status cuCtxPopCurrent(CUcontext *context) { NEEDS_CONTEXT; cuCtxGetCurrent(context); depth--; return OK; }
Status cuMemAlloc(CUdeviceptr *result, size_t size) { return allocate((void **)result, size); }
Status cuMemFree(CUdeviceptr address) { return release((void *)address); }
Status cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) { return copy((void *)to, from, (void *)to, size); }
Status cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) { return copy(to, (void *)from, (void *)from, size); }
Status cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) { return copy_within((void *)to, (void *)from, size, stream); }
Status cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values) {
  void *given[CU_JIT_NUM_OPTIONS] = {0};
  for (unsigned n = 0; n < count; n++) given[options[n]] = values[n];
  if (refuse_images)
    snprintf(given[CU_JIT_ERROR_LOG_BUFFER], (size_t)given[CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES], "line 7; error: what the JIT said");
  if (local_bytes && given[CU_JIT_LOG_VERBOSE])
    snprintf(given[CU_JIT_INFO_LOG_BUFFER], (size_t)given[CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES], "info: fine\ninfo: Potential Performance Loss: serialized");
  return load(module, image);
}
Status cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  char entry[300];
  snprintf(entry, sizeof entry, ".entry %s(", name);
  REQUIRE(strstr(((Module *)module)->image, entry), BAD_VALUE);
  *function = (CUfunction)module;
  return OK;
}
Status cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction function) {
  REQUIRE(((Module *)function)->image, BAD_VALUE);
  if (which == CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES) *value = local_bytes;
  else if (which == CU_FUNC_ATTRIBUTE_NUM_REGS) *value = 168;
  else return BAD_VALUE;
  return OK;
}
Status cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
  REQUIRE(which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= 227 * 1024, BAD_VALUE);
  ((Module *)function)->lds_limit = value;
  return OK;
}
/* A map is 16 words: address, element bytes, rank, swizzle bytes, then four each of dims, strides and box. */
Status cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                              const cuuint64_t *dims, const cuuint64_t *strides, const cuuint32_t *box,
                              const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                              CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  NEEDS_CONTEXT;
  unsigned item = type == CU_TENSOR_MAP_DATA_TYPE_UINT8 ? 1 : type == CU_TENSOR_MAP_DATA_TYPE_UINT16 ? 2
                : type == CU_TENSOR_MAP_DATA_TYPE_UINT32 ? 4 : type == CU_TENSOR_MAP_DATA_TYPE_UINT64 ? 8 : 0;
  unsigned span = swizzle == CU_TENSOR_MAP_SWIZZLE_32B ? 32 : swizzle == CU_TENSOR_MAP_SWIZZLE_64B ? 64
                : swizzle == CU_TENSOR_MAP_SWIZZLE_128B ? 128 : 0;
  REQUIRE(item && rank && rank <= 5 && (long)map % _Alignof(CUtensorMap) == 0 && address && (long)address % 16 == 0, BAD_VALUE);
  REQUIRE(box[0] * item % 16 == 0 && (span ? box[0] * item <= span : swizzle == CU_TENSOR_MAP_SWIZZLE_NONE), BAD_VALUE);
  REQUIRE(interleave == CU_TENSOR_MAP_INTERLEAVE_NONE && fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, BAD_VALUE);
  REQUIRE(promotion == CU_TENSOR_MAP_L2_PROMOTION_L2_128B, BAD_VALUE);
  *map = (CUtensorMap){{(long)address, item, rank, span}};
  for (unsigned n = 0; n < rank; n++) {
    REQUIRE(dims[n] && dims[n] <= 1UL << 32 && box[n] && box[n] <= 256 && steps[n] == 1, BAD_VALUE);
    REQUIRE(!n || (strides[n - 1] % 16 == 0 && strides[n - 1] < 1UL << 40), BAD_VALUE);
    if (n < 4) map->opaque[4 + n] = dims[n], map->opaque[8 + n] = n ? strides[n - 1] : item, map->opaque[12 + n] = box[n];
  }
  NOTE("encode");
  return OK;
}
Status cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction function, void **parameters, void **extra) {
  _Static_assert(sizeof *c == 56, "the runtime fills this many bytes");
  REQUIRE(!extra && !c->attrs && !c->numAttrs && c->gridDimY <= 65535 && c->gridDimZ <= 65535, BAD_VALUE);
  unsigned shape[] = {c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY, c->blockDimZ, c->sharedMemBytes};
  return launch(function, shape, c->hStream, parameters, 0);
}
Status cuMemsetD32Async(CUdeviceptr to, unsigned word, size_t count, CUstream stream) { return fill((void *)to, word, count, stream); }
Status cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  if (stream == CU_STREAM_PER_THREAD) NEEDS_CONTEXT;
  *status = capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return OK;
}
Status cuStreamSynchronize(CUstream stream) { return synchronize(stream); }
Status cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) { return follow(stream, event, flags); }
Status cuEventCreate(CUevent *event, unsigned flags) { return create(event, flags); }
Status cuEventDestroy(CUevent event) { return destroy(event); }
Status cuEventRecord(CUevent event, CUstream stream) { return record(event, stream); }
Status cuEventSynchronize(CUevent event) { return event ? OK : BAD_VALUE; }
#undef cuEventElapsedTime /* drivers keep the first version beside the one that CUDA 13 names */
Status cuEventElapsedTime(float *ms, CUevent start, CUevent end) { return elapsed(ms, start, end); }
#else
Status hipInit(unsigned flags) { return flags ? BAD_VALUE : devices ? OK : NO_DEVICE; }
const char *hipGetErrorName(Status status) { return name_of(status); }
Status hipGetDeviceCount(int *count) { *count = devices; return OK; }
Status hipDeviceGet(hipDevice_t *device, int index) { *device = index; return OK; }
Status hipDeviceGetName(char *name, int size, hipDevice_t device) { snprintf(name, size, "Stand-in %d", device); return OK; }
Status hipDeviceGetAttribute(int *value, hipDeviceAttribute_t which, int device) {
  *value = 100 + device;
  return which == hipDeviceAttributeMultiprocessorCount ? OK : BAD_VALUE;
}
Status hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
  memset(properties, 0x11, sizeof *properties);
  snprintf(properties->name, sizeof properties->name, "no gfx90%d", device);
  strcpy(properties->gcnArchName, architecture);
  return OK;
}
Status hipPointerGetAttribute(void *value, hipPointer_attribute which, hipDeviceptr_t address) {
  REQUIRE(which == HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL && (long)address >> 32, BAD_VALUE);
  *(int *)value = 1;
  return OK;
}
Status hipGetDevice(int *device) { *device = selected; return OK; }
Status hipSetDevice(int device) { selected = device; return OK; }
Status hipMalloc(void **result, size_t size) { return allocate(result, size); }
Status hipFree(void *address) { return release(address); }
#if HIP_VERSION_MAJOR >= 7
Status hipMemcpyHtoD(hipDeviceptr_t to, const void *from, size_t size) { return copy(to, from, to, size); }
#else
Status hipMemcpyHtoD(hipDeviceptr_t to, void *from, size_t size) { return copy(to, from, to, size); }
#endif
Status hipMemcpyDtoH(void *to, hipDeviceptr_t from, size_t size) { return copy(to, from, from, size); }
Status hipMemcpyDtoDAsync(hipDeviceptr_t to, hipDeviceptr_t from, size_t size, hipStream_t stream) { return copy_within(to, from, size, stream); }
Status hipModuleLoadData(hipModule_t *module, const void *image) {
  REQUIRE(!memcmp(image, "\177ELF", 4), BAD_IMAGE);
  return load(module, image);
}
Status hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
  NOTE("find %s", name);
  *function = (hipFunction_t)module;
  return OK;
}
Status hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned bx, unsigned by,
                             unsigned bz, unsigned lds, hipStream_t stream, void **parameters, void **extra) {
  REQUIRE(!parameters && extra[0] == HIP_LAUNCH_PARAM_BUFFER_POINTER && extra[2] == HIP_LAUNCH_PARAM_BUFFER_SIZE &&
          extra[4] == HIP_LAUNCH_PARAM_END, BAD_VALUE);
  return launch(function, (unsigned[]){x, y, z, bx, by, bz, lds}, stream, extra[1], *(size_t *)extra[3]);
}
Status hipMemsetD32Async(hipDeviceptr_t to, int word, size_t count, hipStream_t stream) { return fill(to, word, count, stream); }
Status hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus *status) {
  *status = capturing ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone;
  return OK;
}
Status hipStreamSynchronize(hipStream_t stream) { return synchronize(stream); }
Status hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) { return follow(stream, event, flags); }
Status hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) { return create(event, flags); }
Status hipEventDestroy(hipEvent_t event) { return destroy(event); }
Status hipEventRecord(hipEvent_t event, hipStream_t stream) { return record(event, stream); }
Status hipEventSynchronize(hipEvent_t event) { return event ? OK : BAD_VALUE; }
Status hipEventElapsedTime(float *ms, hipEvent_t start, hipEvent_t end) { return elapsed(ms, start, end); }
#endif
