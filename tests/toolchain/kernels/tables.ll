; Two kernels, a function that is called, constants, and variables with and without a value.
target triple = "amdgcn-amd-amdhsa"

@primes = internal addrspace(4) constant [5 x i32] [i32 2, i32 3, i32 5, i32 7, i32 11]
@bias = protected addrspace(1) global i32 7
@launches = protected addrspace(1) global i32 0

define hidden i32 @prime(i32 %index) noinline nounwind {
  %address = getelementptr i32, ptr addrspace(4) @primes, i32 %index
  %value = load i32, ptr addrspace(4) %address
  ret i32 %value
}

define amdgpu_kernel void @look_up(ptr addrspace(1) %out, i32 %index) nounwind {
  %value = call i32 @prime(i32 %index)
  %offset = load i32, ptr addrspace(1) @bias
  %sum = add i32 %value, %offset
  store i32 %sum, ptr addrspace(1) %out
  ret void
}

define amdgpu_kernel void @"gr\C3\B6\C3\9Fe"() nounwind {
  %old = atomicrmw add ptr addrspace(1) @launches, i32 1 monotonic
  ret void
}
