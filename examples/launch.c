/* Runs examples/softmax.py from C, through the header that rocke generates for it.
 *
 *   rocke compile examples/softmax.py -t gfx942 -t gfx950 -t sm_90 -o out/ --header out/softmax.h \
 *       --variant "x=fp32:4096,4096 out=fp32:4096,4096" --variant "x=fp32:M,N out=fp32:M,N"
 *   cc -Iout -D__HIP_PLATFORM_AMD__ -I$ROCM_PATH/include examples/launch.c -L$ROCM_PATH/lib -lamdhip64
 *   cc -Iout -I$CUDA_HOME/include examples/launch.c -lcuda
 *   ./a.out ROWS COLUMNS
 *
 * softmax_launch picks the variant for the card and the sizes, and checks its contract.
 */
#include "softmax.h"

#define FAIL(...) (fprintf(stderr, "launch: " __VA_ARGS__), fputc('\n', stderr), exit(1))
#define CHECK(call) ((call) ? FAIL("%s failed", #call) : (void)0)

#ifdef __HIP_PLATFORM_AMD__
typedef hipDeviceptr_t Address;
#define GPU(name) hip##name
#define allocate hipMalloc
static void open_gpu(void) { CHECK(hipSetDevice(0)); }
#else
typedef CUdeviceptr Address;
#define GPU(name) cu##name
#define allocate cuMemAlloc
static void open_gpu(void) {
  CUcontext context;
  CHECK(cuInit(0));
  CHECK(cuDevicePrimaryCtxRetain(&context, 0));
  CHECK(cuCtxPushCurrent(context));
}
#endif

enum { ROWS_IN_A_TILE = 4 }; /* The kernel's constant ROWS. */

int main(int argc, char **argv) {
  const int rows = argc == 3 ? atoi(argv[1]) : 0, columns = argc == 3 ? atoi(argv[2]) : 0;
  if (rows < 1 || columns < 1) FAIL("give ROWS and COLUMNS");
  const size_t count = (size_t)rows * (size_t)columns, bytes = count * sizeof(float);
  float *host = (float *)calloc(count, sizeof(float));
  if (!host) FAIL("the host is out of memory");
  for (size_t n = 0; n < count; n++) host[n] = (float)(n % 7);

  Address x_address, out_address;
  open_gpu();
  CHECK(allocate(&x_address, bytes));
  CHECK(allocate(&out_address, bytes));
  CHECK(GPU(MemcpyHtoD)(x_address, host, bytes));

  const rk_tensor x = rk_matrix("fp32", (void *)x_address, rows, columns);
  const rk_tensor out = rk_matrix("fp32", (void *)out_address, rows, columns);
  const rk_grid grid = rk_grid_of(rk_cdiv(rows, ROWS_IN_A_TILE), 1, 1);
  rk_error error;
  if (softmax_launch(NULL, grid, &x, &out, &error) != RK_OK) FAIL("%s", error.message);

  CHECK(GPU(StreamSynchronize)(NULL));
  CHECK(GPU(MemcpyDtoH)(host, out_address, bytes));
  double sum = 0;
  for (size_t n = count - (size_t)columns; n < count; n++) sum += host[n];
  printf("the last row sums to %.4f\n", sum);
  free(host);
  return 0;
}
