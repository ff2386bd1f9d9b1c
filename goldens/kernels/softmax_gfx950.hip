// softmax for gfx950. Launch it with 128 threads in x.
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
typedef f32 f32x2 __attribute__((ext_vector_type(2)));
typedef i32 i32x2 __attribute__((ext_vector_type(2)));
typedef u32 u32x2 __attribute__((ext_vector_type(2)));

template <class To, class From> RK_INLINE To rk_as(From bits) {
  return __builtin_bit_cast(To, bits);
}

template <class Integer> RK_INLINE Integer rk_max(Integer a, Integer b) { return a > b ? a : b; }

// NaN if either is.
template <class Real> RK_INLINE Real rk_maximum(Real a, Real b) {
#if __has_builtin(__builtin_elementwise_maximum)
  return __builtin_elementwise_maximum(a, b);
#else
  return a != a || a > b ? a : b;
#endif
}

// A buffer access beyond `size` reads zero or is dropped. That is how lanes are masked.
#if __has_builtin(__builtin_amdgcn_make_buffer_rsrc)
typedef __amdgpu_buffer_rsrc_t buffer;
#define rk_buffer __builtin_amdgcn_make_buffer_rsrc
RK_INLINE u32 rk_load_b32(buffer from, u32 lane, u32 scalar) {
  return (u32)__builtin_amdgcn_raw_buffer_load_b32(from, lane, scalar, 0);
}
RK_INLINE i32x2 rk_load_b64(buffer from, u32 lane, u32 scalar) {
  return (i32x2)__builtin_amdgcn_raw_buffer_load_b64(from, lane, scalar, 0);
}
RK_INLINE void rk_store_b32(u32 value, buffer to, u32 lane, u32 scalar) {
  __builtin_amdgcn_raw_buffer_store_b32(value, to, lane, scalar, 0);
}
RK_INLINE void rk_store_b64(i32x2 value, buffer to, u32 lane, u32 scalar) {
  __builtin_amdgcn_raw_buffer_store_b64((u32x2)value, to, lane, scalar, 0);
}
#else
struct buffer { char* base; u64 size; };
RK_INLINE buffer rk_buffer(char* base, u16, u64 size, u32) { return {base, size}; }
RK_INLINE u32 rk_load_b32(buffer from, u32 lane, u32 scalar) {
  u32 value = 0;
  if (lane < from.size) __builtin_memcpy(&value, from.base + lane + scalar, 4);
  return value;
}
RK_INLINE i32x2 rk_load_b64(buffer from, u32 lane, u32 scalar) {
  i32x2 value = 0;
  if (lane < from.size) __builtin_memcpy(&value, from.base + lane + scalar, 8);
  return value;
}
RK_INLINE void rk_store_b32(u32 value, buffer to, u32 lane, u32 scalar) {
  if (lane < to.size) __builtin_memcpy(to.base + lane + scalar, &value, 4);
}
RK_INLINE void rk_store_b64(i32x2 value, buffer to, u32 lane, u32 scalar) {
  if (lane < to.size) __builtin_memcpy(to.base + lane + scalar, &value, 8);
}
#endif

#if __clang_major__ >= 19
#define rk_lds_fence(...) __builtin_amdgcn_fence(__VA_ARGS__, "local")
#else
#define rk_lds_fence __builtin_amdgcn_fence
#endif

// The label names the symbol, which need not be a legal name in C++.
__global__ void kernel(
    char*, u32, u32, u64, u64, char*, u32, u32, u64, u64) asm("softmax");

__global__ __attribute__((amdgpu_flat_work_group_size(128, 128)))
void kernel(
    char* x, u32 x_size0, u32 x_size1, u64 x_stride0, u64 x_stride1,
    char* y, u32 y_size0, u32 y_size1, u64 y_stride0, u64 y_stride1) {
  __shared__ __attribute__((aligned(16))) char lds_bytes[8];
  RK_LDS char* const lds = (RK_LDS char*)lds_bytes;
  u32 thread = __builtin_amdgcn_workitem_id_x();
  // sources.py:15: row = rk.load(x, (rk.program_id(0), 0), (1, 256), fill=float("-inf"))
  u32 group_x = __builtin_amdgcn_workgroup_id_x();
  bool flag0 = group_x < x_size0;
  u32 v0 = (thread & 127) << 1;
  i32x2 v1;
  if (0 < u32(rk_max<i32>(i32(x_size1 - 255), 0))) {
    buffer window0 = rk_buffer(x, 0, u64(flag0 ? 0x80000000u : 0u), 0x27000);
    u32 offset0 = (v0 < x_size1) ? ((group_x * u32(x_stride0)) + (v0 << 2)) : 0x80000000u;
    i32x2 loaded0 = rk_load_b64(window0, offset0, 0);
    v1 = loaded0;
  } else {
    u32 v2 = (group_x * u32(x_stride0)) + (v0 << 2);
    buffer window1 = rk_buffer(x, 0, u64(flag0 ? 0x80000000u : 0u), 0x27000);
    u32 loaded1 = rk_load_b32(window1, (v0 < x_size1) ? v2 : 0x80000000u, 0);
    u32 loaded2 = rk_load_b32(window1, ((v0 + 1) < x_size1) ? (v2 + 4) : 0x80000000u, 0);
    v1 = i32x2{i32(loaded1), i32(loaded2)};
  }
  u32 v3 = v0 + 1;
  bool flag1 = (i32(group_x) >= 0) && (i32(group_x) < i32(x_size0));
  f32x2 v4 = rk_as<f32x2>(v1);
  f32 v5 = ((i32(v0) >= 0) && (i32(v0) < i32(x_size1)) && flag1) ? v4[0] : rk_as<f32>(u32(0xff800000));
  f32 v6 = ((i32(v3) >= 0) && (i32(v3) < i32(x_size1)) && flag1) ? v4[1] : rk_as<f32>(u32(0xff800000));
  // sources.py:16: weights = rk.exp(row - rk.max(row, 1, keepdims=True))
  f32 v7 = rk_maximum(v5, v6);
  u32 v8 = 0u;
  u32 v9 = __builtin_amdgcn_update_dpp(v8, rk_as<u32>(v7), 177, 15, 15, true);
  f32 v10 = rk_maximum(v7, rk_as<f32>(v9));
  u32 v11 = __builtin_amdgcn_update_dpp(v8, rk_as<u32>(v10), 78, 15, 15, true);
  f32 v12 = rk_maximum(v10, rk_as<f32>(v11));
  u32 v13 = __builtin_amdgcn_update_dpp(v8, rk_as<u32>(v12), 321, 15, 15, true);
  f32 v14 = rk_maximum(v12, rk_as<f32>(v13));
  u32 v15 = __builtin_amdgcn_update_dpp(v8, rk_as<u32>(v14), 296, 15, 15, true);
  f32 v16 = rk_maximum(v14, rk_as<f32>(v15));
  u32 v17 = __builtin_amdgcn_update_dpp(v8, rk_as<u32>(v16), 322, 15, 15, true);
  f32 v18 = rk_maximum(v16, rk_as<f32>(v17));
  u32 v19 = __builtin_amdgcn_update_dpp(v8, rk_as<u32>(v18), 323, 15, 15, true);
  u32 v20 = __builtin_amdgcn_readlane(rk_as<u32>(rk_maximum(v18, rk_as<f32>(v19))), 63);
  bool flag2 = (thread & 63) == 0;
  if (flag2) {
    *(RK_LDS u32*)(lds + i32(((thread >> 6) & 1) << 2)) = v20;
  }
  __builtin_amdgcn_s_waitcnt(49279);
  rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
  i32x2 loaded3 = *(RK_LDS i32x2*)(lds + 0);
  f32x2 v21 = rk_as<f32x2>(loaded3);
  f32 v22 = rk_maximum(v21[0], v21[1]);
  f32x2 v23 = f32x2{v5, v6} - f32x2{v22, v22};
  f32 v24 = __builtin_amdgcn_exp2f(v23[0] * 1.44269502f);
  f32 v25 = __builtin_amdgcn_exp2f(v23[1] * 1.44269502f);
  // sources.py:17: rk.store(y, (rk.program_id(0), 0), weights / rk.sum(weights, 1, keepdims=True))
  f32 v26 = v24 + v25;
  u32 v27 = __builtin_amdgcn_update_dpp(v8, rk_as<u32>(v26), 177, 15, 15, true);
  f32 v28 = v26 + rk_as<f32>(v27);
  u32 v29 = __builtin_amdgcn_update_dpp(v8, rk_as<u32>(v28), 78, 15, 15, true);
  f32 v30 = v28 + rk_as<f32>(v29);
  u32 v31 = __builtin_amdgcn_update_dpp(v8, rk_as<u32>(v30), 321, 15, 15, true);
  f32 v32 = v30 + rk_as<f32>(v31);
  u32 v33 = __builtin_amdgcn_update_dpp(v8, rk_as<u32>(v32), 296, 15, 15, true);
  f32 v34 = v32 + rk_as<f32>(v33);
  u32 v35 = __builtin_amdgcn_update_dpp(v8, rk_as<u32>(v34), 322, 15, 15, true);
  f32 v36 = v34 + rk_as<f32>(v35);
  u32 v37 = __builtin_amdgcn_update_dpp(v8, rk_as<u32>(v36), 323, 15, 15, true);
  u32 v38 = __builtin_amdgcn_readlane(rk_as<u32>(v36 + rk_as<f32>(v37)), 63);
  __builtin_amdgcn_s_waitcnt(49279);
  rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
  if (flag2) {
    *(RK_LDS u32*)(lds + i32(((thread >> 6) & 1) << 2)) = v38;
  }
  __builtin_amdgcn_s_waitcnt(49279);
  rk_lds_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  rk_lds_fence(__ATOMIC_ACQUIRE, "workgroup");
  i32x2 loaded4 = *(RK_LDS i32x2*)(lds + 0);
  f32x2 v39 = rk_as<f32x2>(loaded4);
  f32 v40 = v39[0] + v39[1];
  __builtin_amdgcn_s_waitcnt(49279);
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
  bool flag3 = group_x < y_size0;
  f32x2 v41 = f32x2{v24 / v40, v25 / v40};
  if (0 < u32(rk_max<i32>(i32(y_size1 - 255), 0))) {
    buffer window2 = rk_buffer(y, 0, u64(flag3 ? 0x80000000u : 0u), 0x27000);
    u32 offset1 = (v0 < y_size1) ? ((group_x * u32(y_stride0)) + (v0 << 2)) : 0x80000000u;
    rk_store_b64(rk_as<i32x2>(v41), window2, offset1, 0);
  } else {
    i32x2 v42 = rk_as<i32x2>(v41);
    u32 v43 = (group_x * u32(y_stride0)) + (v0 << 2);
    buffer window3 = rk_buffer(y, 0, u64(flag3 ? 0x80000000u : 0u), 0x27000);
    rk_store_b32(u32(v42[0]), window3, (v0 < y_size1) ? v43 : 0x80000000u, 0);
    rk_store_b32(u32(v42[1]), window3, (v3 < y_size1) ? (v43 + 4) : 0x80000000u, 0);
  }
}

}  // namespace rk
