// Ordinary C++ that makes clang use much of LLVM IR. The test computes the same in numpy.
#define DEVICE __attribute__((device, always_inline)) static inline

typedef unsigned u32x4 __attribute__((ext_vector_type(4)));
struct Pair {
  char tag;
  double weight;
};

__attribute__((shared)) int staged[128];
__attribute__((shared)) int histogram[4];
__attribute__((constant)) const short primes[6] = {2, 3, 5, 7, 11, 13};

DEVICE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

DEVICE int collatz_steps(unsigned n) {
  int steps = 0;
  for (; n != 1; ++steps) n = n & 1 ? 3 * n + 1 : n / 2;
  return steps;
}

DEVICE int fetch(const int* from, int index) { return from[index]; }

extern "C" __attribute__((global)) void assorted(int* out, float* real, const int* x,
                                                 const Pair* pairs, int shift, float gain) {
  int t = __builtin_amdgcn_workitem_id_x(), i = __builtin_amdgcn_workgroup_id_x() * 128 + t;
  int* row = out + 8 * i;
  int value = fetch(x, i + shift);  // the faulting line

  staged[t] = value;
  if (t < 4) histogram[t] = 0;
  barrier();
  __hip_atomic_fetch_add(&histogram[value & 3], 1, __ATOMIC_RELAXED, 3);
  barrier();
  row[0] = staged[127 - t] + 1000 * histogram[t & 3];
  row[1] = collatz_steps(value);
  row[2] = primes[value % 6];

  int stack[40] = {};
  for (int n = 0; n < value % 40; ++n) stack[n] = n * value;
  row[3] = stack[t % 40];

  switch (value & 7) {
    case 0: row[4] = x[0]; break;
    case 3: row[4] = __builtin_popcount(value); break;
    case 5: row[4] = -value / 7; break;
    default: row[4] = value > 50 ? 50 : value;
  }
  row[5] = fetch(t & 1 ? staged : x, 5);

  unsigned __int128 wide = (unsigned __int128)(0x9E3779B97F4A7C15ull * value) * (~0ull - t);
  row[6] = (int)(wide >> (t & 63 | 32));

  auto buffer = __builtin_amdgcn_make_buffer_rsrc((void*)x, 0, 64, 0x27000);
  u32x4 words = __builtin_amdgcn_raw_buffer_load_b128(buffer, 4 * t, 0, 0);
  asm("" : "+v"(words));
  row[7] = words.x + words.w;

  _Float16 half = (_Float16)(value * gain) * (_Float16)0.1f;
  __bf16 brain = (__bf16)(float)pairs[t & 1].weight;
  real[i] = value == 9 ? -__builtin_inff() : __builtin_fmaxf((float)half, (float)brain);
}
