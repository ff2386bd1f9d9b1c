// atom for gfx950. Launch it with 64 threads in x.
// It needs no header. Build it with -ffp-contract=off, so that it rounds as written.

#ifndef __global__
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#endif
#define RK_INLINE static __device__ inline __attribute__((always_inline))
#define RK_LDS __attribute__((address_space(3)))

namespace rk {

// Integers are computed unsigned, so that they wrap. Signed operations cast.
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;
typedef int i32;
typedef long i64;
typedef float f32;
typedef f32 f32x4 __attribute__((ext_vector_type(4)));
typedef i32 i32x4 __attribute__((ext_vector_type(4)));
typedef i32 i32x8 __attribute__((ext_vector_type(8)));
typedef u32 u32x4 __attribute__((ext_vector_type(4)));

template <class To, class From> RK_INLINE To rk_as(From bits) {
  return __builtin_bit_cast(To, bits);
}

RK_INLINE i32x8 rk_join(i32x4 p0, i32x4 p1) {
  return {p0[0], p0[1], p0[2], p0[3],
          p1[0], p1[1], p1[2], p1[3]};
}

// The matrix builtin takes one width for every format, and ignores the rest.
RK_INLINE i32x8 rk_widen8(i32x4 v) {
  return __builtin_shufflevector(v, v, 0, 1, 2, 3, -1, -1, -1, -1);
}

RK_INLINE char* rk_offset(char* base, u64 bytes) {
  return (char*)(__attribute__((address_space(1))) char*)(u64(base) + bytes);
}

// A buffer access beyond `size` reads zero or is dropped. That is how lanes are masked.
#if __has_builtin(__builtin_amdgcn_make_buffer_rsrc)
typedef __amdgpu_buffer_rsrc_t buffer;
#define rk_buffer __builtin_amdgcn_make_buffer_rsrc
RK_INLINE void rk_store_b128(i32x4 value, buffer to, u32 lane, u32 scalar) {
  __builtin_amdgcn_raw_buffer_store_b128((u32x4)value, to, lane, scalar, 0);
}
#else
struct buffer { char* base; u64 size; };
RK_INLINE buffer rk_buffer(char* base, u16, u64 size, u32) { return {base, size}; }
RK_INLINE void rk_store_b128(i32x4 value, buffer to, u32 lane, u32 scalar) {
  if (lane < to.size) __builtin_memcpy(to.base + lane + scalar, &value, 16);
}
#endif

// Matrix instructions read a constant or uniform scale from other bits than a per-lane one.
template <class Word> RK_INLINE Word rk_in_vgpr(Word scales) {
  asm("" : "+v"(scales));
  return scales;
}

#if __clang_major__ >= 19
#define rk_lds_fence(...) __builtin_amdgcn_fence(__VA_ARGS__, "local")
#else
#define rk_lds_fence __builtin_amdgcn_fence
#endif

// The label names the symbol, which need not be a legal name in C++.
__global__ void kernel(
    char*, u32, u32, u64, u64, char*, u64, u64, char*, u32, u32, u64, u64, char*, u64, u64,
    char*, u32, u32, u64, u64) asm("atom");

__global__ __attribute__((amdgpu_flat_work_group_size(64, 64)))
void kernel(
    char* a, u32 a_size0, u32 a_size1, u64 a_stride0, u64 a_stride1,
    char* a_scales, u64 a_scales_stride0, u64 a_scales_stride1,
    char* b, u32 b_size0, u32 b_size1, u64 b_stride0, u64 b_stride1,
    char* b_scales, u64 b_scales_stride0, u64 b_scales_stride1,
    char* d, u32 d_size0, u32 d_size1, u64 d_stride0, u64 d_stride1) {
  __shared__ __attribute__((aligned(16))) char lds_bytes[3584];
  RK_LDS char* const lds = (RK_LDS char*)lds_bytes;
  u32 thread = __builtin_amdgcn_workitem_id_x();
  u32 v0 = __builtin_amdgcn_readfirstlane(thread);
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  bool flag0 = 0 < a_size0;
  u32 v1 = thread >> 4;
  u32 v2 = v1 & 3;
  u32 v3 = thread ^ (v2 << 1);
  u32 v4 = u32(a_stride0);
  u32 offset0 = (((v3 >> 3) & 7) * v4) + ((v3 & 7) << 4);
  buffer window0 = rk_buffer(rk_offset(a, 0xfffffffffffff000ul), 0, u64((flag0 && (0 < a_size1)) ? 0x80001000u : 0u), 0x27000);
  __builtin_amdgcn_raw_ptr_buffer_load_lds(window0, lds + 0, 16, offset0, 4096, 0, 0);
  __builtin_amdgcn_raw_ptr_buffer_load_lds(window0, lds + 0, 16, offset0, (v4 << 3) + 3072, 1024, 0);
  u32 lds_offset0 = ((v0 >> 4) & 3) << 6;
  u32 v5 = thread & 15;
  u32 v6 = (flag0 && (0 < (u32(i32(a_size1 - 1) >> 5) + 1))) ? 0x80000000u : 0u;
  buffer window1 = rk_buffer(a_scales, 0, u64(v6), 0x27000);
  __builtin_amdgcn_raw_ptr_buffer_load_lds(window1, lds + i32(lds_offset0 + 2048), 4, v5 * u32(a_scales_stride0), 0, 0, 0);
  // sources.py:9: w = rk.load(b, (0, 0), (N, K))
  bool flag1 = 0 < b_size0;
  u32 v7 = v1 & 1;
  u32 v8 = thread ^ (v7 << 1);
  buffer window2 = rk_buffer(b, 0, u64((flag1 && (0 < b_size1)) ? 0x80000000u : 0u), 0x27000);
  __builtin_amdgcn_raw_ptr_buffer_load_lds(window2, lds + 2304, 16, (((v8 >> 2) & 15) * u32(b_stride0)) + ((v8 & 3) << 4), 0, 0, 0);
  u32 v9 = (flag1 && (0 < (u32(i32(b_size1 - 1) >> 5) + 1))) ? 0x80000000u : 0u;
  buffer window3 = rk_buffer(b_scales, 0, u64(v9), 0x27000);
  __builtin_amdgcn_raw_ptr_buffer_load_lds(window3, lds + i32(lds_offset0 + 3328), 4, v5 * u32(b_scales_stride0), 0, 0, 0);
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  __builtin_amdgcn_s_waitcnt(3952);
  __builtin_amdgcn_s_waitcnt(49279);
  rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
  u32 v10 = v5 << 2;
  u32 lds_offset1 = v10 + v2;
  // sources.py:9: w = rk.load(b, (0, 0), (N, K))
  u8 loaded0 = *(RK_LDS u8*)(lds + i32(lds_offset1 + 3328));
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  u8 loaded1 = *(RK_LDS u8*)(lds + i32(lds_offset1 + 2048));
  u32 v11 = v2 << 4;
  // sources.py:9: w = rk.load(b, (0, 0), (N, K))
  u32 v12 = thread >> 2;
  i32x4 rhs0 = *(RK_LDS i32x4*)(lds + i32((((v5 << 6) + v11) ^ ((v12 & 1) << 5)) + 2304));
  // sources.py:8: x = rk.load(a, (0, 0), (M, K))
  u32 lds_offset2 = ((v5 << 7) + v11) ^ (((thread >> 1) & 3) << 5);
  i32x4 lhs0 = *(RK_LDS i32x4*)(lds + i32(lds_offset2 ^ 64));
  i32x4 lhs1 = *(RK_LDS i32x4*)(lds + i32(lds_offset2));
  __builtin_amdgcn_sched_barrier(0);
  // sources.py:10: rk.store(d, (0, 0), rk.mma(x, w.T, rk.zeros((M, N), C), atom=ATOM))
  f32x4 acc0 = __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(rk_join(lhs1, lhs0), rk_widen8(rhs0), f32x4(0.0f), 0, /* b_format */ 4, 0, rk_in_vgpr(u32(loaded1)), 0, rk_in_vgpr(u32(loaded0)));
  __builtin_amdgcn_sched_barrier(0);
  __builtin_amdgcn_sched_barrier(0);
  __builtin_amdgcn_s_waitcnt(49279);
  rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
  u32 v13 = (v7 * 192) ^ (((thread >> 5) & 1) << 6);
  u32 lds_offset3 = (v10 + (v2 << 8)) ^ v13;
  *(RK_LDS u32*)(lds + i32(lds_offset3)) = rk_as<u32>(acc0[0]);
  *(RK_LDS u32*)(lds + i32(lds_offset3 ^ 64)) = rk_as<u32>(acc0[1]);
  *(RK_LDS u32*)(lds + i32(lds_offset3 ^ 128)) = rk_as<u32>(acc0[2]);
  *(RK_LDS u32*)(lds + i32(lds_offset3 ^ 192)) = rk_as<u32>(acc0[3]);
  __builtin_amdgcn_s_waitcnt(49279);
  rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
  i32x4 loaded2 = *(RK_LDS i32x4*)(lds + i32(((thread & 63) << 4) ^ v13));
  buffer window4 = rk_buffer(d, 0, u64(((0 < d_size0) && (0 < d_size1)) ? 0x80000000u : 0u), 0x27000);
  rk_store_b128(loaded2, window4, ((v12 & 15) * u32(d_stride0)) + (((thread & 3) << 2) << 2), 0);
}

}  // namespace rk
