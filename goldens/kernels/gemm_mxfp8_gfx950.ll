; gemm for gfx950
target triple = "amdgcn-amd-amdhsa"

@__lds = internal addrspace(3) global [18432 x i8] undef, align 16

define protected amdgpu_kernel void @gemm(ptr addrspace(1) %a, i32 %a_size0, i32 %a_size1, i64 %a_stride0, i64 %a_stride1, ptr addrspace(1) %a_scales, i64 %a_scales_stride0, i64 %a_scales_stride1, ptr addrspace(1) %b, i32 %b_size0, i32 %b_size1, i64 %b_stride0, i64 %b_stride1, ptr addrspace(1) %b_scales, i64 %b_scales_stride0, i64 %b_scales_stride1, ptr addrspace(1) %c, i32 %c_size0, i32 %c_size1, i64 %c_stride0, i64 %c_stride1) #0 !dbg !4 {
entry.0:
  %v.1 = call i32 @llvm.amdgcn.workitem.id.x()
  %v.2 = call i32 @llvm.amdgcn.readfirstlane.i32(i32 %v.1)
  %v.3 = add i32 %a_size1, -1, !dbg !7
  %v.4 = ashr i32 %v.3, 5, !dbg !7
  %v.5 = add i32 %v.4, 1, !dbg !7
  %v.6 = add i32 %b_size1, -1, !dbg !7
  %v.7 = ashr i32 %v.6, 5, !dbg !7
  %v.8 = add i32 %v.7, 1, !dbg !7
  %v.9 = call i32 @llvm.amdgcn.workgroup.id.x(), !dbg !8
  %v.10 = shl i32 %v.9, 5, !dbg !8
  %v.11 = call i32 @llvm.amdgcn.workgroup.id.y(), !dbg !9
  %v.12 = shl i32 %v.11, 5, !dbg !9
  %v.13 = icmp ult i32 %v.10, %a_size0, !dbg !10
  %v.14 = icmp ult i32 0, %v.5, !dbg !10
  %v.15 = and i1 %v.13, %v.14, !dbg !10
  %v.16 = and i32 %v.1, 31, !dbg !10
  %v.17 = trunc i64 %a_scales_stride0 to i32, !dbg !10
  %v.18 = mul i32 %v.16, %v.17, !dbg !10
  %v.19 = mul i32 %v.10, %v.17, !dbg !10
  %v.20 = add i32 %v.19, %v.18, !dbg !10
  %v.21 = select i1 %v.15, i32 -2147483648, i32 0, !dbg !10
  %v.22 = zext i32 %v.21 to i64, !dbg !10
  %v.23 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %a_scales, i16 0, i64 %v.22, i32 159744), !dbg !10
  %v.24 = call i32 @llvm.amdgcn.raw.ptr.buffer.load.i32(ptr addrspace(8) %v.23, i32 %v.20, i32 0, i32 0), !dbg !10
  %v.25 = icmp ult i32 %v.12, %b_size0, !dbg !11
  %v.26 = icmp ult i32 0, %v.8, !dbg !11
  %v.27 = and i1 %v.25, %v.26, !dbg !11
  %v.28 = trunc i64 %b_scales_stride0 to i32, !dbg !11
  %v.29 = mul i32 %v.16, %v.28, !dbg !11
  %v.30 = mul i32 %v.12, %v.28, !dbg !11
  %v.31 = add i32 %v.30, %v.29, !dbg !11
  %v.32 = select i1 %v.27, i32 -2147483648, i32 0, !dbg !11
  %v.33 = zext i32 %v.32 to i64, !dbg !11
  %v.34 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %b_scales, i16 0, i64 %v.33, i32 159744), !dbg !11
  %v.35 = call i32 @llvm.amdgcn.raw.ptr.buffer.load.i32(ptr addrspace(8) %v.34, i32 %v.31, i32 0, i32 0), !dbg !11
  %v.36 = icmp ult i32 0, %a_size1, !dbg !10
  %v.37 = and i1 %v.13, %v.36, !dbg !10
  %v.38 = lshr i32 %v.1, 4, !dbg !10
  %v.39 = and i32 %v.38, 3, !dbg !10
  %v.40 = shl i32 %v.39, 1, !dbg !10
  %v.41 = xor i32 %v.1, %v.40, !dbg !10
  %v.42 = lshr i32 %v.2, 6, !dbg !10
  %v.43 = and i32 %v.42, 1, !dbg !10
  %v.44 = shl i32 %v.43, 11, !dbg !10
  %v.45 = lshr i32 %v.41, 3, !dbg !10
  %v.46 = and i32 %v.45, 7, !dbg !10
  %v.47 = lshr i32 %v.41, 6, !dbg !10
  %v.48 = and i32 %v.47, 1, !dbg !10
  %v.49 = shl i32 %v.48, 4, !dbg !10
  %v.50 = add i32 %v.46, %v.49, !dbg !10
  %v.51 = and i32 %v.41, 7, !dbg !10
  %v.52 = shl i32 %v.51, 4, !dbg !10
  %v.53 = trunc i64 %a_stride0 to i32, !dbg !10
  %v.54 = mul i32 %v.50, %v.53, !dbg !10
  %v.55 = add i32 %v.54, %v.52, !dbg !10
  %v.56 = mul i32 %v.10, %v.53, !dbg !10
  %v.57 = add i32 %v.56, %v.55, !dbg !10
  %v.58 = getelementptr i8, ptr addrspace(1) %a, i64 -4096, !dbg !10
  %v.59 = select i1 %v.37, i32 -2147479552, i32 0, !dbg !10
  %v.60 = zext i32 %v.59 to i64, !dbg !10
  %v.61 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %v.58, i16 0, i64 %v.60, i32 159744), !dbg !10
  %v.62 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.44, !dbg !10
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.61, ptr addrspace(3) %v.62, i32 16, i32 %v.57, i32 4096, i32 0, i32 0), !dbg !10
  %v.63 = shl i32 %v.53, 3, !dbg !10
  %v.64 = add i32 %v.63, 3072, !dbg !10
  %v.65 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.44, !dbg !10
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.61, ptr addrspace(3) %v.65, i32 16, i32 %v.57, i32 %v.64, i32 1024, i32 0), !dbg !10
  %v.66 = icmp ult i32 0, %b_size1, !dbg !11
  %v.67 = and i1 %v.25, %v.66, !dbg !11
  %v.68 = trunc i64 %b_stride0 to i32, !dbg !11
  %v.69 = mul i32 %v.50, %v.68, !dbg !11
  %v.70 = add i32 %v.69, %v.52, !dbg !11
  %v.71 = mul i32 %v.12, %v.68, !dbg !11
  %v.72 = add i32 %v.71, %v.70, !dbg !11
  %v.73 = getelementptr i8, ptr addrspace(1) %b, i64 -4096, !dbg !11
  %v.74 = select i1 %v.67, i32 -2147479552, i32 0, !dbg !11
  %v.75 = zext i32 %v.74 to i64, !dbg !11
  %v.76 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %v.73, i16 0, i64 %v.75, i32 159744), !dbg !11
  %v.77 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.44, !dbg !11
  %v.78 = getelementptr i8, ptr addrspace(3) %v.77, i32 4608, !dbg !11
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.76, ptr addrspace(3) %v.78, i32 16, i32 %v.72, i32 4096, i32 0, i32 0), !dbg !11
  %v.79 = shl i32 %v.68, 3, !dbg !11
  %v.80 = add i32 %v.79, 3072, !dbg !11
  %v.81 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.44, !dbg !11
  %v.82 = getelementptr i8, ptr addrspace(3) %v.81, i32 4608, !dbg !11
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.76, ptr addrspace(3) %v.82, i32 16, i32 %v.72, i32 %v.80, i32 1024, i32 0), !dbg !11
  %v.83 = lshr i32 %v.1, 5, !dbg !10
  %v.84 = and i32 %v.83, 3, !dbg !10
  %v.85 = shl i32 %v.84, 7, !dbg !10
  %v.86 = shl i32 %v.16, 2, !dbg !10
  %v.87 = add i32 %v.86, %v.85, !dbg !10
  %v.88 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.87, !dbg !10
  %v.89 = getelementptr i8, ptr addrspace(3) %v.88, i32 4096, !dbg !10
  store i32 %v.24, ptr addrspace(3) %v.89, align 4, !dbg !10
  %v.90 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.87, !dbg !11
  %v.91 = getelementptr i8, ptr addrspace(3) %v.90, i32 8704, !dbg !11
  store i32 %v.35, ptr addrspace(3) %v.91, align 4, !dbg !11
  %v.92 = icmp slt i32 0, %a_size1, !dbg !12
  br i1 %v.92, label %then.93, label %after.93, !dbg !12
then.93:
  br label %loop.94
loop.94:
  %v.95 = phi i32 [0, %then.93], [%v.254, %after.179]
  %v.96 = phi i32 [0, %then.93], [%v.182, %after.179]
  %v.97 = phi i32 [9216, %then.93], [%v.181, %after.179]
  %v.98 = phi <4 x float> [zeroinitializer, %then.93], [%v.213, %after.179]
  %v.99 = phi <4 x float> [zeroinitializer, %then.93], [%v.243, %after.179]
  %v.100 = add i32 %v.95, 128, !dbg !12
  %v.101 = ashr i32 %v.100, 5, !dbg !10
  %v.102 = sub i32 %a_size1, %v.95, !dbg !12
  %v.103 = add i32 %v.102, -1, !dbg !12
  %v.104 = lshr i32 %v.103, 7, !dbg !12
  %v.105 = call i32 @llvm.umin.i32(i32 %v.104, i32 2147483646), !dbg !12
  %v.106 = add i32 %v.105, 1, !dbg !12
  %v.107 = add i32 %v.4, -3, !dbg !12
  %v.108 = sub i32 %v.107, %v.101, !dbg !12
  %v.109 = icmp ult i32 %v.101, %v.5, !dbg !12
  %v.110 = ashr i32 %v.108, 2, !dbg !12
  %v.111 = add i32 %v.110, 1, !dbg !12
  %v.112 = select i1 %v.109, i32 %v.111, i32 1, !dbg !12
  %v.113 = call i32 @llvm.smin.i32(i32 %v.106, i32 %v.112), !dbg !12
  %v.114 = add i32 %v.7, -3, !dbg !12
  %v.115 = sub i32 %v.114, %v.101, !dbg !12
  %v.116 = icmp ult i32 %v.101, %v.8, !dbg !12
  %v.117 = ashr i32 %v.115, 2, !dbg !12
  %v.118 = add i32 %v.117, 1, !dbg !12
  %v.119 = select i1 %v.116, i32 %v.118, i32 1, !dbg !12
  %v.120 = call i32 @llvm.smin.i32(i32 %v.113, i32 %v.119), !dbg !12
  %v.121 = add i32 %a_size1, -128, !dbg !12
  %v.122 = sub i32 %v.121, %v.100, !dbg !12
  %v.123 = icmp ult i32 %v.100, %a_size1, !dbg !12
  %v.124 = ashr i32 %v.122, 7, !dbg !12
  %v.125 = add i32 %v.124, 1, !dbg !12
  %v.126 = select i1 %v.123, i32 %v.125, i32 1, !dbg !12
  %v.127 = call i32 @llvm.smin.i32(i32 %v.120, i32 %v.126), !dbg !12
  %v.128 = add i32 %b_size1, -128, !dbg !12
  %v.129 = sub i32 %v.128, %v.100, !dbg !12
  %v.130 = icmp ult i32 %v.100, %b_size1, !dbg !12
  %v.131 = ashr i32 %v.129, 7, !dbg !12
  %v.132 = add i32 %v.131, 1, !dbg !12
  %v.133 = select i1 %v.130, i32 %v.132, i32 1, !dbg !12
  %v.134 = call i32 @llvm.smin.i32(i32 %v.127, i32 %v.133), !dbg !12
  %v.135 = call i32 @llvm.smax.i32(i32 %v.134, i32 1), !dbg !12
  %v.136 = and i1 %v.13, %v.109, !dbg !10
  %v.137 = add i32 %v.19, %v.101, !dbg !10
  %v.138 = add i32 %v.137, %v.18, !dbg !10
  %v.139 = select i1 %v.136, i32 -2147483648, i32 0, !dbg !10
  %v.140 = zext i32 %v.139 to i64, !dbg !10
  %v.141 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %a_scales, i16 0, i64 %v.140, i32 159744), !dbg !10
  %v.142 = and i1 %v.25, %v.116, !dbg !11
  %v.143 = add i32 %v.30, %v.101, !dbg !11
  %v.144 = add i32 %v.143, %v.29, !dbg !11
  %v.145 = select i1 %v.142, i32 -2147483648, i32 0, !dbg !11
  %v.146 = zext i32 %v.145 to i64, !dbg !11
  %v.147 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %b_scales, i16 0, i64 %v.146, i32 159744), !dbg !11
  %v.148 = and i1 %v.13, %v.123, !dbg !10
  %v.149 = add i32 %v.56, %v.95, !dbg !10
  %v.150 = add i32 %v.149, %v.55, !dbg !10
  %v.151 = select i1 %v.148, i32 -2147479552, i32 0, !dbg !10
  %v.152 = zext i32 %v.151 to i64, !dbg !10
  %v.153 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %v.58, i16 0, i64 %v.152, i32 159744), !dbg !10
  %v.154 = and i1 %v.25, %v.130, !dbg !11
  %v.155 = add i32 %v.71, %v.95, !dbg !11
  %v.156 = add i32 %v.155, %v.70, !dbg !11
  %v.157 = select i1 %v.154, i32 -2147479552, i32 0, !dbg !11
  %v.158 = zext i32 %v.157 to i64, !dbg !11
  %v.159 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %v.73, i16 0, i64 %v.158, i32 159744), !dbg !11
  %v.160 = and i32 %v.1, 15, !dbg !10
  %v.161 = shl i32 %v.160, 7, !dbg !10
  %v.162 = shl i32 %v.39, 4, !dbg !10
  %v.163 = add i32 %v.161, %v.162, !dbg !10
  %v.164 = lshr i32 %v.1, 6, !dbg !10
  %v.165 = and i32 %v.164, 1, !dbg !10
  %v.166 = shl i32 %v.165, 11, !dbg !10
  %v.167 = add i32 %v.163, %v.166, !dbg !10
  %v.168 = lshr i32 %v.1, 1, !dbg !10
  %v.169 = and i32 %v.168, 3, !dbg !10
  %v.170 = shl i32 %v.169, 5, !dbg !10
  %v.171 = xor i32 %v.167, %v.170, !dbg !10
  %v.172 = xor i32 %v.171, 64, !dbg !10
  %v.173 = shl i32 %v.160, 2, !dbg !10
  %v.174 = add i32 %v.173, %v.39, !dbg !10
  %v.175 = shl i32 %v.165, 6, !dbg !10
  %v.176 = add i32 %v.174, %v.175, !dbg !10
  %v.177 = xor i32 %v.163, %v.170, !dbg !11
  %v.178 = xor i32 %v.177, 64, !dbg !11
  br label %loop.179
loop.179:
  %v.180 = phi i32 [0, %loop.94], [%v.250, %loop.179]
  %v.181 = phi i32 [%v.96, %loop.94], [%v.182, %loop.179]
  %v.182 = phi i32 [%v.97, %loop.94], [%v.181, %loop.179]
  %v.183 = phi <4 x float> [%v.98, %loop.94], [%v.213, %loop.179]
  %v.184 = phi <4 x float> [%v.99, %loop.94], [%v.243, %loop.179]
  call void @llvm.amdgcn.s.waitcnt(i32 3952), !dbg !12
  call void @llvm.amdgcn.s.waitcnt(i32 49279), !dbg !12
  fence syncscope("workgroup") release, !mmra !13, !dbg !12
  call void @llvm.amdgcn.s.barrier(), !dbg !12
  fence syncscope("workgroup") acquire, !mmra !13, !dbg !12
  call void @llvm.experimental.noalias.scope.decl(metadata !16), !dbg !12
  %v.185 = add i32 %v.176, %v.181, !dbg !10
  %v.186 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.185, !dbg !10
  %v.187 = getelementptr i8, ptr addrspace(3) %v.186, i32 4096, !dbg !10
  %v.188 = load i8, ptr addrspace(3) %v.187, align 1, !noalias !16, !dbg !10
  %v.189 = add i32 %v.174, %v.181, !dbg !11
  %v.190 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.189, !dbg !11
  %v.191 = getelementptr i8, ptr addrspace(3) %v.190, i32 8704, !dbg !11
  %v.192 = load i8, ptr addrspace(3) %v.191, align 1, !noalias !16, !dbg !11
  %v.193 = add i32 %v.172, %v.181, !dbg !10
  %v.194 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.193, !dbg !10
  %v.195 = load <4 x i32>, ptr addrspace(3) %v.194, align 16, !noalias !16, !dbg !10
  %v.196 = add i32 %v.171, %v.181, !dbg !10
  %v.197 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.196, !dbg !10
  %v.198 = load <4 x i32>, ptr addrspace(3) %v.197, align 16, !noalias !16, !dbg !10
  %v.199 = add i32 %v.178, %v.181, !dbg !11
  %v.200 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.199, !dbg !11
  %v.201 = getelementptr i8, ptr addrspace(3) %v.200, i32 4608, !dbg !11
  %v.202 = load <4 x i32>, ptr addrspace(3) %v.201, align 16, !noalias !16, !dbg !11
  %v.203 = add i32 %v.177, %v.181, !dbg !11
  %v.204 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.203, !dbg !11
  %v.205 = getelementptr i8, ptr addrspace(3) %v.204, i32 4608, !dbg !11
  %v.206 = load <4 x i32>, ptr addrspace(3) %v.205, align 16, !noalias !16, !dbg !11
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.207 = shufflevector <4 x i32> %v.206, <4 x i32> %v.202, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !17
  %v.208 = shufflevector <4 x i32> %v.198, <4 x i32> %v.195, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !17
  %v.209 = zext i8 %v.192 to i32, !dbg !11
  %v.210 = call i32 asm "", "=v,0"(i32 %v.209) nounwind memory(none), !dbg !17
  %v.211 = zext i8 %v.188 to i32, !dbg !10
  %v.212 = call i32 asm "", "=v,0"(i32 %v.211) nounwind memory(none), !dbg !17
  %v.213 = call <4 x float> @llvm.amdgcn.mfma.scale.f32.16x16x128.f8f6f4.v8i32.v8i32(<8 x i32> %v.207, <8 x i32> %v.208, <4 x float> %v.183, i32 0, i32 0, i32 0, i32 %v.210, i32 0, i32 %v.212), !dbg !17
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.214 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.189, !dbg !11
  %v.215 = getelementptr i8, ptr addrspace(3) %v.214, i32 8768, !dbg !11
  %v.216 = load i8, ptr addrspace(3) %v.215, align 1, !noalias !16, !dbg !11
  %v.217 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.199, !dbg !11
  %v.218 = getelementptr i8, ptr addrspace(3) %v.217, i32 6656, !dbg !11
  %v.219 = load <4 x i32>, ptr addrspace(3) %v.218, align 16, !noalias !16, !dbg !11
  %v.220 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.203, !dbg !11
  %v.221 = getelementptr i8, ptr addrspace(3) %v.220, i32 6656, !dbg !11
  %v.222 = load <4 x i32>, ptr addrspace(3) %v.221, align 16, !noalias !16, !dbg !11
  %v.223 = shl i32 %v.180, 2, !dbg !10
  %v.224 = add i32 %v.138, %v.223, !dbg !10
  %v.225 = call i32 @llvm.amdgcn.raw.ptr.buffer.load.i32(ptr addrspace(8) %v.141, i32 %v.224, i32 0, i32 0), !dbg !10
  %v.226 = add i32 %v.144, %v.223, !dbg !11
  %v.227 = call i32 @llvm.amdgcn.raw.ptr.buffer.load.i32(ptr addrspace(8) %v.147, i32 %v.226, i32 0, i32 0), !dbg !11
  %v.228 = add i32 %v.44, %v.182, !dbg !10
  %v.229 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.228, !dbg !10
  %v.230 = shl i32 %v.180, 7, !dbg !10
  %v.231 = add i32 %v.150, %v.230, !dbg !10
  %v.232 = add i32 %v.231, 128, !dbg !10
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.153, ptr addrspace(3) %v.229, i32 16, i32 %v.232, i32 4096, i32 0, i32 0), !alias.scope !16, !dbg !10
  %v.233 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.228, !dbg !10
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.153, ptr addrspace(3) %v.233, i32 16, i32 %v.232, i32 %v.64, i32 1024, i32 0), !alias.scope !16, !dbg !10
  %v.234 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.228, !dbg !11
  %v.235 = getelementptr i8, ptr addrspace(3) %v.234, i32 4608, !dbg !11
  %v.236 = add i32 %v.156, %v.230, !dbg !11
  %v.237 = add i32 %v.236, 128, !dbg !11
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.159, ptr addrspace(3) %v.235, i32 16, i32 %v.237, i32 4096, i32 0, i32 0), !alias.scope !16, !dbg !11
  %v.238 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.228, !dbg !11
  %v.239 = getelementptr i8, ptr addrspace(3) %v.238, i32 4608, !dbg !11
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.159, ptr addrspace(3) %v.239, i32 16, i32 %v.237, i32 %v.80, i32 1024, i32 0), !alias.scope !16, !dbg !11
  call void @llvm.amdgcn.sched.barrier(i32 0)
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.240 = shufflevector <4 x i32> %v.222, <4 x i32> %v.219, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !17
  %v.241 = zext i8 %v.216 to i32, !dbg !11
  %v.242 = call i32 asm "", "=v,0"(i32 %v.241) nounwind memory(none), !dbg !17
  %v.243 = call <4 x float> @llvm.amdgcn.mfma.scale.f32.16x16x128.f8f6f4.v8i32.v8i32(<8 x i32> %v.240, <8 x i32> %v.208, <4 x float> %v.184, i32 0, i32 0, i32 0, i32 %v.242, i32 0, i32 %v.212), !dbg !17
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.244 = add i32 %v.85, %v.182, !dbg !10
  %v.245 = add i32 %v.86, %v.244, !dbg !10
  %v.246 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.245, !dbg !10
  %v.247 = getelementptr i8, ptr addrspace(3) %v.246, i32 4096, !dbg !10
  store i32 %v.225, ptr addrspace(3) %v.247, align 4, !dbg !10
  %v.248 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.245, !dbg !11
  %v.249 = getelementptr i8, ptr addrspace(3) %v.248, i32 8704, !dbg !11
  store i32 %v.227, ptr addrspace(3) %v.249, align 4, !dbg !11
  %v.250 = add i32 %v.180, 1, !dbg !12
  %v.251 = icmp slt i32 %v.250, %v.135, !dbg !12
  br i1 %v.251, label %loop.179, label %after.179, !dbg !12
after.179:
  %v.252 = icmp ule i32 %v.135, %v.104, !dbg !12
  %v.253 = shl i32 %v.135, 7, !dbg !12
  %v.254 = add i32 %v.95, %v.253, !dbg !12
  br i1 %v.252, label %loop.94, label %after.94, !dbg !12
after.94:
  br label %after.93
after.93:
  %v.255 = phi <4 x float> [%v.213, %after.94], [zeroinitializer, %entry.0]
  %v.256 = phi <4 x float> [%v.243, %after.94], [zeroinitializer, %entry.0]
  %v.257 = call i32 asm "", "=v,0"(i32 %v.1) nounwind memory(none), !dbg !12
  call void @llvm.amdgcn.s.waitcnt(i32 3952), !dbg !12
  %v.258 = icmp ult i32 %v.10, %c_size0, !dbg !18
  %v.259 = icmp ult i32 %v.12, %c_size1, !dbg !18
  %v.260 = and i1 %v.258, %v.259, !dbg !18
  %v.261 = and i32 %v.257, 15, !dbg !18
  %v.262 = lshr i32 %v.257, 6, !dbg !18
  %v.263 = and i32 %v.262, 1, !dbg !18
  %v.264 = shl i32 %v.263, 4, !dbg !18
  %v.265 = add i32 %v.261, %v.264, !dbg !18
  %v.266 = lshr i32 %v.257, 4, !dbg !18
  %v.267 = and i32 %v.266, 3, !dbg !18
  %v.268 = shl i32 %v.267, 2, !dbg !18
  %v.269 = bitcast <4 x float> %v.255 to <4 x i32>, !dbg !18
  %v.270 = trunc i64 %c_stride0 to i32, !dbg !18
  %v.271 = mul i32 %v.265, %v.270, !dbg !18
  %v.272 = shl i32 %v.268, 2, !dbg !18
  %v.273 = add i32 %v.271, %v.272, !dbg !18
  %v.274 = mul i32 %v.10, %v.270, !dbg !18
  %v.275 = shl i32 %v.12, 2, !dbg !18
  %v.276 = add i32 %v.274, %v.275, !dbg !18
  %v.277 = add i32 %v.276, %v.273, !dbg !18
  %v.278 = select i1 %v.260, i32 -2147483648, i32 0, !dbg !18
  %v.279 = zext i32 %v.278 to i64, !dbg !18
  %v.280 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %c, i16 0, i64 %v.279, i32 159744), !dbg !18
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.269, ptr addrspace(8) %v.280, i32 %v.277, i32 0, i32 0), !dbg !18
  %v.281 = bitcast <4 x float> %v.256 to <4 x i32>, !dbg !18
  %v.282 = add i32 %v.277, 64, !dbg !18
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.281, ptr addrspace(8) %v.280, i32 %v.282, i32 0, i32 0), !dbg !18
  ret void
}

declare <4 x float> @llvm.amdgcn.mfma.scale.f32.16x16x128.f8f6f4.v8i32.v8i32(<8 x i32>, <8 x i32>, <4 x float>, i32 immarg, i32 immarg, i32 immarg, i32, i32 immarg, i32)
declare i32 @llvm.amdgcn.raw.ptr.buffer.load.i32(ptr addrspace(8), i32, i32, i32)
declare i32 @llvm.amdgcn.readfirstlane.i32(i32)
declare i32 @llvm.amdgcn.workgroup.id.x()
declare i32 @llvm.amdgcn.workgroup.id.y()
declare i32 @llvm.amdgcn.workitem.id.x()
declare i32 @llvm.smax.i32(i32, i32)
declare i32 @llvm.smin.i32(i32, i32)
declare i32 @llvm.umin.i32(i32, i32)
declare ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1), i16, i64, i32)
declare void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8), ptr addrspace(3), i32, i32, i32, i32, i32)
declare void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32>, ptr addrspace(8), i32, i32, i32)
declare void @llvm.amdgcn.s.barrier()
declare void @llvm.amdgcn.s.waitcnt(i32)
declare void @llvm.amdgcn.sched.barrier(i32)
declare void @llvm.experimental.noalias.scope.decl(metadata)

attributes #0 = { nounwind "amdgpu-flat-work-group-size"="128,128" "uniform-work-group-size"="true" "amdgpu-agpr-alloc"="0" "amdgpu-no-completion-action" "amdgpu-no-default-queue" "amdgpu-no-dispatch-id" "amdgpu-no-dispatch-ptr" "amdgpu-no-flat-scratch-init" "amdgpu-no-heap-ptr" "amdgpu-no-hostcall-ptr" "amdgpu-no-implicitarg-ptr" "amdgpu-no-lds-kernel-id" "amdgpu-no-multigrid-sync-arg" "amdgpu-no-queue-ptr" "amdgpu-no-workitem-id-y" "amdgpu-no-workitem-id-z" }

!llvm.dbg.cu = !{!1}
!llvm.module.flags = !{!5, !6}
!0 = !DIFile(filename: "gemm.py", directory: "")
!1 = distinct !DICompileUnit(language: DW_LANG_C, file: !0, emissionKind: NoDebug)
!2 = !{}
!3 = !DISubroutineType(types: !2)
!4 = distinct !DISubprogram(name: "gemm", file: !0, type: !3, spFlags: DISPFlagDefinition, unit: !1)
!5 = !{i32 2, !"Debug Info Version", i32 3}
!6 = !{i32 1, !"amdhsa_code_object_version", i32 500}
!7 = !DILocation(line: 7, column: 1, scope: !4)
!8 = !DILocation(line: 9, column: 16, scope: !4)
!9 = !DILocation(line: 9, column: 39, scope: !4)
!10 = !DILocation(line: 12, column: 13, scope: !4)
!11 = !DILocation(line: 13, column: 13, scope: !4)
!12 = !DILocation(line: 11, column: 5, scope: !4)
!13 = !{!"amdgpu-synchronize-as", !"local"}
!14 = !{!"rings"}
!15 = !{!"between barriers", !14}
!16 = !{!15}
!17 = !DILocation(line: 14, column: 15, scope: !4)
!18 = !DILocation(line: 15, column: 5, scope: !4)
