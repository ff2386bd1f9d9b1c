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
  %v.14 = icmp ult i32 0, %a_size1, !dbg !10
  %v.15 = and i1 %v.13, %v.14, !dbg !10
  %v.16 = lshr i32 %v.1, 4, !dbg !10
  %v.17 = and i32 %v.16, 3, !dbg !10
  %v.18 = shl i32 %v.17, 1, !dbg !10
  %v.19 = xor i32 %v.1, %v.18, !dbg !10
  %v.20 = lshr i32 %v.2, 6, !dbg !10
  %v.21 = and i32 %v.20, 1, !dbg !10
  %v.22 = shl i32 %v.21, 11, !dbg !10
  %v.23 = lshr i32 %v.19, 3, !dbg !10
  %v.24 = and i32 %v.23, 7, !dbg !10
  %v.25 = lshr i32 %v.19, 6, !dbg !10
  %v.26 = and i32 %v.25, 1, !dbg !10
  %v.27 = shl i32 %v.26, 4, !dbg !10
  %v.28 = add i32 %v.24, %v.27, !dbg !10
  %v.29 = and i32 %v.19, 7, !dbg !10
  %v.30 = shl i32 %v.29, 4, !dbg !10
  %v.31 = trunc i64 %a_stride0 to i32, !dbg !10
  %v.32 = mul i32 %v.28, %v.31, !dbg !10
  %v.33 = add i32 %v.32, %v.30, !dbg !10
  %v.34 = mul i32 %v.10, %v.31, !dbg !10
  %v.35 = add i32 %v.34, %v.33, !dbg !10
  %v.36 = getelementptr i8, ptr addrspace(1) %a, i64 -4096, !dbg !10
  %v.37 = select i1 %v.15, i32 -2147479552, i32 0, !dbg !10
  %v.38 = zext i32 %v.37 to i64, !dbg !10
  %v.39 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %v.36, i16 0, i64 %v.38, i32 159744), !dbg !10
  %v.40 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.22, !dbg !10
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.39, ptr addrspace(3) %v.40, i32 16, i32 %v.35, i32 4096, i32 0, i32 0), !dbg !10
  %v.41 = shl i32 %v.31, 3, !dbg !10
  %v.42 = add i32 %v.41, 3072, !dbg !10
  %v.43 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.22, !dbg !10
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.39, ptr addrspace(3) %v.43, i32 16, i32 %v.35, i32 %v.42, i32 1024, i32 0), !dbg !10
  %v.44 = icmp ult i32 0, %v.5, !dbg !10
  %v.45 = and i1 %v.13, %v.44, !dbg !10
  %v.46 = lshr i32 %v.2, 5, !dbg !10
  %v.47 = and i32 %v.46, 3, !dbg !10
  %v.48 = shl i32 %v.47, 7, !dbg !10
  %v.49 = and i32 %v.1, 31, !dbg !10
  %v.50 = trunc i64 %a_scales_stride0 to i32, !dbg !10
  %v.51 = mul i32 %v.49, %v.50, !dbg !10
  %v.52 = mul i32 %v.10, %v.50, !dbg !10
  %v.53 = add i32 %v.52, %v.51, !dbg !10
  %v.54 = select i1 %v.45, i32 -2147483648, i32 0, !dbg !10
  %v.55 = zext i32 %v.54 to i64, !dbg !10
  %v.56 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %a_scales, i16 0, i64 %v.55, i32 159744), !dbg !10
  %v.57 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.48, !dbg !10
  %v.58 = getelementptr i8, ptr addrspace(3) %v.57, i32 4096, !dbg !10
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.56, ptr addrspace(3) %v.58, i32 4, i32 %v.53, i32 0, i32 0, i32 0), !dbg !10
  %v.59 = icmp ult i32 %v.12, %b_size0, !dbg !11
  %v.60 = icmp ult i32 0, %b_size1, !dbg !11
  %v.61 = and i1 %v.59, %v.60, !dbg !11
  %v.62 = trunc i64 %b_stride0 to i32, !dbg !11
  %v.63 = mul i32 %v.28, %v.62, !dbg !11
  %v.64 = add i32 %v.63, %v.30, !dbg !11
  %v.65 = mul i32 %v.12, %v.62, !dbg !11
  %v.66 = add i32 %v.65, %v.64, !dbg !11
  %v.67 = getelementptr i8, ptr addrspace(1) %b, i64 -4096, !dbg !11
  %v.68 = select i1 %v.61, i32 -2147479552, i32 0, !dbg !11
  %v.69 = zext i32 %v.68 to i64, !dbg !11
  %v.70 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %v.67, i16 0, i64 %v.69, i32 159744), !dbg !11
  %v.71 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.22, !dbg !11
  %v.72 = getelementptr i8, ptr addrspace(3) %v.71, i32 4608, !dbg !11
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.70, ptr addrspace(3) %v.72, i32 16, i32 %v.66, i32 4096, i32 0, i32 0), !dbg !11
  %v.73 = shl i32 %v.62, 3, !dbg !11
  %v.74 = add i32 %v.73, 3072, !dbg !11
  %v.75 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.22, !dbg !11
  %v.76 = getelementptr i8, ptr addrspace(3) %v.75, i32 4608, !dbg !11
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.70, ptr addrspace(3) %v.76, i32 16, i32 %v.66, i32 %v.74, i32 1024, i32 0), !dbg !11
  %v.77 = icmp ult i32 0, %v.8, !dbg !11
  %v.78 = and i1 %v.59, %v.77, !dbg !11
  %v.79 = trunc i64 %b_scales_stride0 to i32, !dbg !11
  %v.80 = mul i32 %v.49, %v.79, !dbg !11
  %v.81 = mul i32 %v.12, %v.79, !dbg !11
  %v.82 = add i32 %v.81, %v.80, !dbg !11
  %v.83 = select i1 %v.78, i32 -2147483648, i32 0, !dbg !11
  %v.84 = zext i32 %v.83 to i64, !dbg !11
  %v.85 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %b_scales, i16 0, i64 %v.84, i32 159744), !dbg !11
  %v.86 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.48, !dbg !11
  %v.87 = getelementptr i8, ptr addrspace(3) %v.86, i32 8704, !dbg !11
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.85, ptr addrspace(3) %v.87, i32 4, i32 %v.82, i32 0, i32 0, i32 0), !dbg !11
  %v.88 = icmp slt i32 0, %a_size1, !dbg !12
  br i1 %v.88, label %then.89, label %after.89, !dbg !12
then.89:
  br label %loop.90
loop.90:
  %v.91 = phi i32 [0, %then.89], [%v.247, %after.175]
  %v.92 = phi i32 [0, %then.89], [%v.178, %after.175]
  %v.93 = phi i32 [9216, %then.89], [%v.177, %after.175]
  %v.94 = phi <4 x float> [zeroinitializer, %then.89], [%v.209, %after.175]
  %v.95 = phi <4 x float> [zeroinitializer, %then.89], [%v.242, %after.175]
  %v.96 = add i32 %v.91, 128, !dbg !12
  %v.97 = ashr i32 %v.96, 5, !dbg !10
  %v.98 = sub i32 %a_size1, %v.91, !dbg !12
  %v.99 = add i32 %v.98, -1, !dbg !12
  %v.100 = lshr i32 %v.99, 7, !dbg !12
  %v.101 = call i32 @llvm.umin.i32(i32 %v.100, i32 2147483646), !dbg !12
  %v.102 = add i32 %v.101, 1, !dbg !12
  %v.103 = add i32 %a_size1, -128, !dbg !12
  %v.104 = sub i32 %v.103, %v.96, !dbg !12
  %v.105 = icmp ult i32 %v.96, %a_size1, !dbg !12
  %v.106 = ashr i32 %v.104, 7, !dbg !12
  %v.107 = add i32 %v.106, 1, !dbg !12
  %v.108 = select i1 %v.105, i32 %v.107, i32 1, !dbg !12
  %v.109 = call i32 @llvm.smin.i32(i32 %v.102, i32 %v.108), !dbg !12
  %v.110 = add i32 %v.4, -3, !dbg !12
  %v.111 = sub i32 %v.110, %v.97, !dbg !12
  %v.112 = icmp ult i32 %v.97, %v.5, !dbg !12
  %v.113 = ashr i32 %v.111, 2, !dbg !12
  %v.114 = add i32 %v.113, 1, !dbg !12
  %v.115 = select i1 %v.112, i32 %v.114, i32 1, !dbg !12
  %v.116 = call i32 @llvm.smin.i32(i32 %v.109, i32 %v.115), !dbg !12
  %v.117 = add i32 %b_size1, -128, !dbg !12
  %v.118 = sub i32 %v.117, %v.96, !dbg !12
  %v.119 = icmp ult i32 %v.96, %b_size1, !dbg !12
  %v.120 = ashr i32 %v.118, 7, !dbg !12
  %v.121 = add i32 %v.120, 1, !dbg !12
  %v.122 = select i1 %v.119, i32 %v.121, i32 1, !dbg !12
  %v.123 = call i32 @llvm.smin.i32(i32 %v.116, i32 %v.122), !dbg !12
  %v.124 = add i32 %v.7, -3, !dbg !12
  %v.125 = sub i32 %v.124, %v.97, !dbg !12
  %v.126 = icmp ult i32 %v.97, %v.8, !dbg !12
  %v.127 = ashr i32 %v.125, 2, !dbg !12
  %v.128 = add i32 %v.127, 1, !dbg !12
  %v.129 = select i1 %v.126, i32 %v.128, i32 1, !dbg !12
  %v.130 = call i32 @llvm.smin.i32(i32 %v.123, i32 %v.129), !dbg !12
  %v.131 = call i32 @llvm.smax.i32(i32 %v.130, i32 1), !dbg !12
  %v.132 = and i1 %v.13, %v.105, !dbg !10
  %v.133 = add i32 %v.34, %v.91, !dbg !10
  %v.134 = add i32 %v.133, %v.33, !dbg !10
  %v.135 = select i1 %v.132, i32 -2147479552, i32 0, !dbg !10
  %v.136 = zext i32 %v.135 to i64, !dbg !10
  %v.137 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %v.36, i16 0, i64 %v.136, i32 159744), !dbg !10
  %v.138 = and i1 %v.13, %v.112, !dbg !10
  %v.139 = add i32 %v.52, %v.97, !dbg !10
  %v.140 = add i32 %v.139, %v.51, !dbg !10
  %v.141 = select i1 %v.138, i32 -2147483648, i32 0, !dbg !10
  %v.142 = zext i32 %v.141 to i64, !dbg !10
  %v.143 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %a_scales, i16 0, i64 %v.142, i32 159744), !dbg !10
  %v.144 = and i1 %v.59, %v.119, !dbg !11
  %v.145 = add i32 %v.65, %v.91, !dbg !11
  %v.146 = add i32 %v.145, %v.64, !dbg !11
  %v.147 = select i1 %v.144, i32 -2147479552, i32 0, !dbg !11
  %v.148 = zext i32 %v.147 to i64, !dbg !11
  %v.149 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %v.67, i16 0, i64 %v.148, i32 159744), !dbg !11
  %v.150 = and i1 %v.59, %v.126, !dbg !11
  %v.151 = add i32 %v.81, %v.97, !dbg !11
  %v.152 = add i32 %v.151, %v.80, !dbg !11
  %v.153 = select i1 %v.150, i32 -2147483648, i32 0, !dbg !11
  %v.154 = zext i32 %v.153 to i64, !dbg !11
  %v.155 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %b_scales, i16 0, i64 %v.154, i32 159744), !dbg !11
  %v.156 = and i32 %v.1, 15, !dbg !10
  %v.157 = shl i32 %v.156, 7, !dbg !10
  %v.158 = shl i32 %v.17, 4, !dbg !10
  %v.159 = add i32 %v.157, %v.158, !dbg !10
  %v.160 = lshr i32 %v.1, 6, !dbg !10
  %v.161 = and i32 %v.160, 1, !dbg !10
  %v.162 = shl i32 %v.161, 11, !dbg !10
  %v.163 = add i32 %v.159, %v.162, !dbg !10
  %v.164 = lshr i32 %v.1, 1, !dbg !10
  %v.165 = and i32 %v.164, 3, !dbg !10
  %v.166 = shl i32 %v.165, 5, !dbg !10
  %v.167 = xor i32 %v.163, %v.166, !dbg !10
  %v.168 = xor i32 %v.167, 64, !dbg !10
  %v.169 = shl i32 %v.156, 2, !dbg !10
  %v.170 = add i32 %v.169, %v.17, !dbg !10
  %v.171 = shl i32 %v.161, 6, !dbg !10
  %v.172 = add i32 %v.170, %v.171, !dbg !10
  %v.173 = xor i32 %v.159, %v.166, !dbg !11
  %v.174 = xor i32 %v.173, 64, !dbg !11
  br label %loop.175
loop.175:
  %v.176 = phi i32 [0, %loop.90], [%v.243, %loop.175]
  %v.177 = phi i32 [%v.92, %loop.90], [%v.178, %loop.175]
  %v.178 = phi i32 [%v.93, %loop.90], [%v.177, %loop.175]
  %v.179 = phi <4 x float> [%v.94, %loop.90], [%v.209, %loop.175]
  %v.180 = phi <4 x float> [%v.95, %loop.90], [%v.242, %loop.175]
  call void @llvm.amdgcn.s.waitcnt(i32 3952), !dbg !12
  call void @llvm.amdgcn.s.waitcnt(i32 49279), !dbg !12
  fence syncscope("workgroup") release, !mmra !13, !dbg !12
  call void @llvm.amdgcn.s.barrier(), !dbg !12
  fence syncscope("workgroup") acquire, !mmra !13, !dbg !12
  call void @llvm.experimental.noalias.scope.decl(metadata !16), !dbg !12
  %v.181 = add i32 %v.172, %v.177, !dbg !10
  %v.182 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.181, !dbg !10
  %v.183 = getelementptr i8, ptr addrspace(3) %v.182, i32 4096, !dbg !10
  %v.184 = load i8, ptr addrspace(3) %v.183, align 1, !noalias !16, !dbg !10
  %v.185 = add i32 %v.170, %v.177, !dbg !11
  %v.186 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.185, !dbg !11
  %v.187 = getelementptr i8, ptr addrspace(3) %v.186, i32 8704, !dbg !11
  %v.188 = load i8, ptr addrspace(3) %v.187, align 1, !noalias !16, !dbg !11
  %v.189 = add i32 %v.168, %v.177, !dbg !10
  %v.190 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.189, !dbg !10
  %v.191 = load <4 x i32>, ptr addrspace(3) %v.190, align 16, !noalias !16, !dbg !10
  %v.192 = add i32 %v.167, %v.177, !dbg !10
  %v.193 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.192, !dbg !10
  %v.194 = load <4 x i32>, ptr addrspace(3) %v.193, align 16, !noalias !16, !dbg !10
  %v.195 = add i32 %v.174, %v.177, !dbg !11
  %v.196 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.195, !dbg !11
  %v.197 = getelementptr i8, ptr addrspace(3) %v.196, i32 4608, !dbg !11
  %v.198 = load <4 x i32>, ptr addrspace(3) %v.197, align 16, !noalias !16, !dbg !11
  %v.199 = add i32 %v.173, %v.177, !dbg !11
  %v.200 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.199, !dbg !11
  %v.201 = getelementptr i8, ptr addrspace(3) %v.200, i32 4608, !dbg !11
  %v.202 = load <4 x i32>, ptr addrspace(3) %v.201, align 16, !noalias !16, !dbg !11
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.203 = shufflevector <4 x i32> %v.202, <4 x i32> %v.198, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !17
  %v.204 = shufflevector <4 x i32> %v.194, <4 x i32> %v.191, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !17
  %v.205 = zext i8 %v.188 to i32, !dbg !11
  %v.206 = call i32 asm "", "=v,0"(i32 %v.205) nounwind memory(none), !dbg !17
  %v.207 = zext i8 %v.184 to i32, !dbg !10
  %v.208 = call i32 asm "", "=v,0"(i32 %v.207) nounwind memory(none), !dbg !17
  %v.209 = call <4 x float> @llvm.amdgcn.mfma.scale.f32.16x16x128.f8f6f4.v8i32.v8i32(<8 x i32> %v.203, <8 x i32> %v.204, <4 x float> %v.179, i32 0, i32 0, i32 0, i32 %v.206, i32 0, i32 %v.208), !dbg !17
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.210 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.185, !dbg !11
  %v.211 = getelementptr i8, ptr addrspace(3) %v.210, i32 8768, !dbg !11
  %v.212 = load i8, ptr addrspace(3) %v.211, align 1, !noalias !16, !dbg !11
  %v.213 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.195, !dbg !11
  %v.214 = getelementptr i8, ptr addrspace(3) %v.213, i32 6656, !dbg !11
  %v.215 = load <4 x i32>, ptr addrspace(3) %v.214, align 16, !noalias !16, !dbg !11
  %v.216 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.199, !dbg !11
  %v.217 = getelementptr i8, ptr addrspace(3) %v.216, i32 6656, !dbg !11
  %v.218 = load <4 x i32>, ptr addrspace(3) %v.217, align 16, !noalias !16, !dbg !11
  %v.219 = add i32 %v.22, %v.178, !dbg !10
  %v.220 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.219, !dbg !10
  %v.221 = shl i32 %v.176, 7, !dbg !10
  %v.222 = add i32 %v.134, %v.221, !dbg !10
  %v.223 = add i32 %v.222, 128, !dbg !10
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.137, ptr addrspace(3) %v.220, i32 16, i32 %v.223, i32 4096, i32 0, i32 0), !alias.scope !16, !dbg !10
  %v.224 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.219, !dbg !10
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.137, ptr addrspace(3) %v.224, i32 16, i32 %v.223, i32 %v.42, i32 1024, i32 0), !alias.scope !16, !dbg !10
  %v.225 = add i32 %v.48, %v.178, !dbg !10
  %v.226 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.225, !dbg !10
  %v.227 = getelementptr i8, ptr addrspace(3) %v.226, i32 4096, !dbg !10
  %v.228 = shl i32 %v.176, 2, !dbg !10
  %v.229 = add i32 %v.140, %v.228, !dbg !10
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.143, ptr addrspace(3) %v.227, i32 4, i32 %v.229, i32 0, i32 0, i32 0), !alias.scope !16, !dbg !10
  %v.230 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.219, !dbg !11
  %v.231 = getelementptr i8, ptr addrspace(3) %v.230, i32 4608, !dbg !11
  %v.232 = add i32 %v.146, %v.221, !dbg !11
  %v.233 = add i32 %v.232, 128, !dbg !11
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.149, ptr addrspace(3) %v.231, i32 16, i32 %v.233, i32 4096, i32 0, i32 0), !alias.scope !16, !dbg !11
  %v.234 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.219, !dbg !11
  %v.235 = getelementptr i8, ptr addrspace(3) %v.234, i32 4608, !dbg !11
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.149, ptr addrspace(3) %v.235, i32 16, i32 %v.233, i32 %v.74, i32 1024, i32 0), !alias.scope !16, !dbg !11
  %v.236 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.225, !dbg !11
  %v.237 = getelementptr i8, ptr addrspace(3) %v.236, i32 8704, !dbg !11
  %v.238 = add i32 %v.152, %v.228, !dbg !11
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.155, ptr addrspace(3) %v.237, i32 4, i32 %v.238, i32 0, i32 0, i32 0), !alias.scope !16, !dbg !11
  call void @llvm.amdgcn.sched.barrier(i32 0)
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.239 = shufflevector <4 x i32> %v.218, <4 x i32> %v.215, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !17
  %v.240 = zext i8 %v.212 to i32, !dbg !11
  %v.241 = call i32 asm "", "=v,0"(i32 %v.240) nounwind memory(none), !dbg !17
  %v.242 = call <4 x float> @llvm.amdgcn.mfma.scale.f32.16x16x128.f8f6f4.v8i32.v8i32(<8 x i32> %v.239, <8 x i32> %v.204, <4 x float> %v.180, i32 0, i32 0, i32 0, i32 %v.241, i32 0, i32 %v.208), !dbg !17
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.243 = add i32 %v.176, 1, !dbg !12
  %v.244 = icmp slt i32 %v.243, %v.131, !dbg !12
  br i1 %v.244, label %loop.175, label %after.175, !dbg !12
after.175:
  %v.245 = icmp ule i32 %v.131, %v.100, !dbg !12
  %v.246 = shl i32 %v.131, 7, !dbg !12
  %v.247 = add i32 %v.91, %v.246, !dbg !12
  br i1 %v.245, label %loop.90, label %after.90, !dbg !12
after.90:
  br label %after.89
after.89:
  %v.248 = phi <4 x float> [%v.209, %after.90], [zeroinitializer, %entry.0]
  %v.249 = phi <4 x float> [%v.242, %after.90], [zeroinitializer, %entry.0]
  %v.250 = call i32 asm "", "=v,0"(i32 %v.1) nounwind memory(none), !dbg !12
  call void @llvm.amdgcn.s.waitcnt(i32 3952), !dbg !12
  %v.251 = icmp ult i32 %v.10, %c_size0, !dbg !18
  %v.252 = icmp ult i32 %v.12, %c_size1, !dbg !18
  %v.253 = and i1 %v.251, %v.252, !dbg !18
  %v.254 = and i32 %v.250, 15, !dbg !18
  %v.255 = lshr i32 %v.250, 6, !dbg !18
  %v.256 = and i32 %v.255, 1, !dbg !18
  %v.257 = shl i32 %v.256, 4, !dbg !18
  %v.258 = add i32 %v.254, %v.257, !dbg !18
  %v.259 = lshr i32 %v.250, 4, !dbg !18
  %v.260 = and i32 %v.259, 3, !dbg !18
  %v.261 = shl i32 %v.260, 2, !dbg !18
  %v.262 = bitcast <4 x float> %v.248 to <4 x i32>, !dbg !18
  %v.263 = trunc i64 %c_stride0 to i32, !dbg !18
  %v.264 = mul i32 %v.258, %v.263, !dbg !18
  %v.265 = shl i32 %v.261, 2, !dbg !18
  %v.266 = add i32 %v.264, %v.265, !dbg !18
  %v.267 = mul i32 %v.10, %v.263, !dbg !18
  %v.268 = shl i32 %v.12, 2, !dbg !18
  %v.269 = add i32 %v.267, %v.268, !dbg !18
  %v.270 = add i32 %v.269, %v.266, !dbg !18
  %v.271 = select i1 %v.253, i32 -2147483648, i32 0, !dbg !18
  %v.272 = zext i32 %v.271 to i64, !dbg !18
  %v.273 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %c, i16 0, i64 %v.272, i32 159744), !dbg !18
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.262, ptr addrspace(8) %v.273, i32 %v.270, i32 0, i32 0), !dbg !18
  %v.274 = bitcast <4 x float> %v.249 to <4 x i32>, !dbg !18
  %v.275 = add i32 %v.270, 64, !dbg !18
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.274, ptr addrspace(8) %v.273, i32 %v.275, i32 0, i32 0), !dbg !18
  ret void
}

declare <4 x float> @llvm.amdgcn.mfma.scale.f32.16x16x128.f8f6f4.v8i32.v8i32(<8 x i32>, <8 x i32>, <4 x float>, i32 immarg, i32 immarg, i32 immarg, i32, i32 immarg, i32)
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
