; gemm for gfx942
target triple = "amdgcn-amd-amdhsa"

@__lds = internal addrspace(3) global [4096 x i8] undef, align 16

define protected amdgpu_kernel void @gemm(ptr addrspace(1) %a, i32 %a_size0, i32 %a_size1, i64 %a_stride0, i64 %a_stride1, ptr addrspace(1) %b, i32 %b_size0, i32 %b_size1, i64 %b_stride0, i64 %b_stride1, ptr addrspace(1) %c, i32 %c_size0, i32 %c_size1, i64 %c_stride0, i64 %c_stride1) #0 !dbg !4 {
entry.0:
  %v.1 = call i32 @llvm.amdgcn.workitem.id.x()
  %v.2 = call i32 @llvm.amdgcn.workgroup.id.x(), !dbg !7
  %v.3 = shl i32 %v.2, 5, !dbg !7
  %v.4 = call i32 @llvm.amdgcn.workgroup.id.y(), !dbg !8
  %v.5 = shl i32 %v.4, 5, !dbg !8
  %v.6 = icmp ult i32 %v.3, %a_size0, !dbg !9
  %v.7 = icmp ult i32 0, %a_size1, !dbg !9
  %v.8 = and i1 %v.6, %v.7, !dbg !9
  %v.9 = lshr i32 %v.1, 2, !dbg !9
  %v.10 = and i32 %v.9, 31, !dbg !9
  %v.11 = and i32 %v.1, 3, !dbg !9
  %v.12 = shl i32 %v.11, 3, !dbg !9
  %v.13 = trunc i64 %a_stride0 to i32, !dbg !9
  %v.14 = mul i32 %v.10, %v.13, !dbg !9
  %v.15 = shl i32 %v.12, 1, !dbg !9
  %v.16 = add i32 %v.14, %v.15, !dbg !9
  %v.17 = mul i32 %v.3, %v.13, !dbg !9
  %v.18 = add i32 %v.17, %v.16, !dbg !9
  %v.19 = select i1 %v.8, i32 -2147483648, i32 0, !dbg !9
  %v.20 = zext i32 %v.19 to i64, !dbg !9
  %v.21 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %a, i16 0, i64 %v.20, i32 159744), !dbg !9
  %v.22 = call <4 x i32> @llvm.amdgcn.raw.ptr.buffer.load.v4i32(ptr addrspace(8) %v.21, i32 %v.18, i32 0, i32 0), !dbg !9
  %v.23 = icmp ult i32 %v.5, %b_size0, !dbg !10
  %v.24 = icmp ult i32 0, %b_size1, !dbg !10
  %v.25 = and i1 %v.23, %v.24, !dbg !10
  %v.26 = trunc i64 %b_stride0 to i32, !dbg !10
  %v.27 = mul i32 %v.10, %v.26, !dbg !10
  %v.28 = add i32 %v.27, %v.15, !dbg !10
  %v.29 = mul i32 %v.5, %v.26, !dbg !10
  %v.30 = add i32 %v.29, %v.28, !dbg !10
  %v.31 = select i1 %v.25, i32 -2147483648, i32 0, !dbg !10
  %v.32 = zext i32 %v.31 to i64, !dbg !10
  %v.33 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %b, i16 0, i64 %v.32, i32 159744), !dbg !10
  %v.34 = call <4 x i32> @llvm.amdgcn.raw.ptr.buffer.load.v4i32(ptr addrspace(8) %v.33, i32 %v.30, i32 0, i32 0), !dbg !10
  %v.35 = and i32 %v.1, 127, !dbg !9
  %v.36 = shl i32 %v.35, 4, !dbg !9
  %v.37 = lshr i32 %v.1, 3, !dbg !9
  %v.38 = and i32 %v.37, 1, !dbg !9
  %v.39 = shl i32 %v.38, 5, !dbg !9
  %v.40 = xor i32 %v.36, %v.39, !dbg !9
  %v.41 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.40, !dbg !9
  store <4 x i32> %v.22, ptr addrspace(3) %v.41, align 16, !dbg !9
  %v.42 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.40, !dbg !10
  %v.43 = getelementptr i8, ptr addrspace(3) %v.42, i32 2048, !dbg !10
  store <4 x i32> %v.34, ptr addrspace(3) %v.43, align 16, !dbg !10
  %v.44 = icmp slt i32 0, %a_size1, !dbg !11
  br i1 %v.44, label %then.45, label %after.45, !dbg !11
then.45:
  br label %loop.46
loop.46:
  %v.47 = phi i32 [0, %then.45], [%v.141, %after.99]
  %v.48 = phi <4 x float> [zeroinitializer, %then.45], [%v.130, %after.99]
  %v.49 = phi <4 x float> [zeroinitializer, %then.45], [%v.133, %after.99]
  %v.50 = add i32 %v.47, 32, !dbg !11
  %v.51 = sub i32 %a_size1, %v.47, !dbg !11
  %v.52 = add i32 %v.51, -1, !dbg !11
  %v.53 = lshr i32 %v.52, 5, !dbg !11
  %v.54 = call i32 @llvm.umin.i32(i32 %v.53, i32 2147483646), !dbg !11
  %v.55 = add i32 %v.54, 1, !dbg !11
  %v.56 = add i32 %a_size1, -32, !dbg !11
  %v.57 = sub i32 %v.56, %v.50, !dbg !11
  %v.58 = icmp ult i32 %v.50, %a_size1, !dbg !11
  %v.59 = ashr i32 %v.57, 5, !dbg !11
  %v.60 = add i32 %v.59, 1, !dbg !11
  %v.61 = select i1 %v.58, i32 %v.60, i32 1, !dbg !11
  %v.62 = call i32 @llvm.smin.i32(i32 %v.55, i32 %v.61), !dbg !11
  %v.63 = add i32 %b_size1, -32, !dbg !11
  %v.64 = sub i32 %v.63, %v.50, !dbg !11
  %v.65 = icmp ult i32 %v.50, %b_size1, !dbg !11
  %v.66 = ashr i32 %v.64, 5, !dbg !11
  %v.67 = add i32 %v.66, 1, !dbg !11
  %v.68 = select i1 %v.65, i32 %v.67, i32 1, !dbg !11
  %v.69 = call i32 @llvm.smin.i32(i32 %v.62, i32 %v.68), !dbg !11
  %v.70 = call i32 @llvm.smax.i32(i32 %v.69, i32 1), !dbg !11
  %v.71 = and i1 %v.6, %v.58, !dbg !9
  %v.72 = shl i32 %v.47, 1, !dbg !9
  %v.73 = add i32 %v.17, %v.72, !dbg !9
  %v.74 = add i32 %v.73, %v.16, !dbg !9
  %v.75 = select i1 %v.71, i32 -2147483648, i32 0, !dbg !9
  %v.76 = zext i32 %v.75 to i64, !dbg !9
  %v.77 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %a, i16 0, i64 %v.76, i32 159744), !dbg !9
  %v.78 = and i1 %v.23, %v.65, !dbg !10
  %v.79 = add i32 %v.29, %v.72, !dbg !10
  %v.80 = add i32 %v.79, %v.28, !dbg !10
  %v.81 = select i1 %v.78, i32 -2147483648, i32 0, !dbg !10
  %v.82 = zext i32 %v.81 to i64, !dbg !10
  %v.83 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %b, i16 0, i64 %v.82, i32 159744), !dbg !10
  %v.84 = and i32 %v.1, 15, !dbg !9
  %v.85 = shl i32 %v.84, 6, !dbg !9
  %v.86 = lshr i32 %v.1, 4, !dbg !9
  %v.87 = and i32 %v.86, 3, !dbg !9
  %v.88 = shl i32 %v.87, 4, !dbg !9
  %v.89 = add i32 %v.85, %v.88, !dbg !9
  %v.90 = lshr i32 %v.1, 6, !dbg !9
  %v.91 = and i32 %v.90, 1, !dbg !9
  %v.92 = shl i32 %v.91, 10, !dbg !9
  %v.93 = add i32 %v.89, %v.92, !dbg !9
  %v.94 = lshr i32 %v.1, 1, !dbg !9
  %v.95 = and i32 %v.94, 1, !dbg !9
  %v.96 = shl i32 %v.95, 5, !dbg !9
  %v.97 = xor i32 %v.93, %v.96, !dbg !9
  %v.98 = xor i32 %v.89, %v.96, !dbg !10
  br label %loop.99
loop.99:
  %v.100 = phi i32 [0, %loop.46], [%v.137, %loop.99]
  %v.101 = phi <4 x float> [%v.48, %loop.46], [%v.130, %loop.99]
  %v.102 = phi <4 x float> [%v.49, %loop.46], [%v.133, %loop.99]
  call void @llvm.amdgcn.s.waitcnt(i32 49279), !dbg !11
  fence syncscope("workgroup") release, !mmra !12, !dbg !11
  call void @llvm.amdgcn.s.barrier(), !dbg !11
  fence syncscope("workgroup") acquire, !mmra !12, !dbg !11
  %v.103 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.97, !dbg !9
  %v.104 = load <4 x i32>, ptr addrspace(3) %v.103, align 16, !dbg !9
  %v.105 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.98, !dbg !10
  %v.106 = getelementptr i8, ptr addrspace(3) %v.105, i32 2048, !dbg !10
  %v.107 = load <4 x i32>, ptr addrspace(3) %v.106, align 16, !dbg !10
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.108 = shufflevector <4 x i32> %v.107, <4 x i32> poison, <2 x i32> <i32 0, i32 1>, !dbg !13
  %v.109 = bitcast <2 x i32> %v.108 to <4 x half>, !dbg !13
  %v.110 = shufflevector <4 x i32> %v.104, <4 x i32> poison, <2 x i32> <i32 0, i32 1>, !dbg !13
  %v.111 = bitcast <2 x i32> %v.110 to <4 x half>, !dbg !13
  %v.112 = call <4 x float> @llvm.amdgcn.mfma.f32.16x16x16f16(<4 x half> %v.109, <4 x half> %v.111, <4 x float> %v.101, i32 0, i32 0, i32 0), !dbg !13
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.113 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.98, !dbg !10
  %v.114 = getelementptr i8, ptr addrspace(3) %v.113, i32 3072, !dbg !10
  %v.115 = load <4 x i32>, ptr addrspace(3) %v.114, align 16, !dbg !10
  %v.116 = shl i32 %v.100, 6, !dbg !9
  %v.117 = add i32 %v.74, %v.116, !dbg !9
  %v.118 = add i32 %v.117, 64, !dbg !9
  %v.119 = call <4 x i32> @llvm.amdgcn.raw.ptr.buffer.load.v4i32(ptr addrspace(8) %v.77, i32 %v.118, i32 0, i32 0), !dbg !9
  call void @llvm.amdgcn.sched.barrier(i32 0)
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.120 = shufflevector <4 x i32> %v.115, <4 x i32> poison, <2 x i32> <i32 0, i32 1>, !dbg !13
  %v.121 = bitcast <2 x i32> %v.120 to <4 x half>, !dbg !13
  %v.122 = call <4 x float> @llvm.amdgcn.mfma.f32.16x16x16f16(<4 x half> %v.121, <4 x half> %v.111, <4 x float> %v.102, i32 0, i32 0, i32 0), !dbg !13
  %v.123 = add i32 %v.80, %v.116, !dbg !10
  %v.124 = add i32 %v.123, 64, !dbg !10
  %v.125 = call <4 x i32> @llvm.amdgcn.raw.ptr.buffer.load.v4i32(ptr addrspace(8) %v.83, i32 %v.124, i32 0, i32 0), !dbg !10
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.126 = shufflevector <4 x i32> %v.107, <4 x i32> poison, <2 x i32> <i32 2, i32 3>, !dbg !13
  %v.127 = bitcast <2 x i32> %v.126 to <4 x half>, !dbg !13
  %v.128 = shufflevector <4 x i32> %v.104, <4 x i32> poison, <2 x i32> <i32 2, i32 3>, !dbg !13
  %v.129 = bitcast <2 x i32> %v.128 to <4 x half>, !dbg !13
  %v.130 = call <4 x float> @llvm.amdgcn.mfma.f32.16x16x16f16(<4 x half> %v.127, <4 x half> %v.129, <4 x float> %v.112, i32 0, i32 0, i32 0), !dbg !13
  %v.131 = shufflevector <4 x i32> %v.115, <4 x i32> poison, <2 x i32> <i32 2, i32 3>, !dbg !13
  %v.132 = bitcast <2 x i32> %v.131 to <4 x half>, !dbg !13
  %v.133 = call <4 x float> @llvm.amdgcn.mfma.f32.16x16x16f16(<4 x half> %v.132, <4 x half> %v.129, <4 x float> %v.122, i32 0, i32 0, i32 0), !dbg !13
  call void @llvm.amdgcn.sched.barrier(i32 0)
  call void @llvm.amdgcn.s.waitcnt(i32 49279), !dbg !11
  fence syncscope("workgroup") release, !mmra !12, !dbg !11
  call void @llvm.amdgcn.s.barrier(), !dbg !11
  fence syncscope("workgroup") acquire, !mmra !12, !dbg !11
  %v.134 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.40, !dbg !9
  store <4 x i32> %v.119, ptr addrspace(3) %v.134, align 16, !dbg !9
  %v.135 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.40, !dbg !10
  %v.136 = getelementptr i8, ptr addrspace(3) %v.135, i32 2048, !dbg !10
  store <4 x i32> %v.125, ptr addrspace(3) %v.136, align 16, !dbg !10
  %v.137 = add i32 %v.100, 1, !dbg !11
  %v.138 = icmp slt i32 %v.137, %v.70, !dbg !11
  br i1 %v.138, label %loop.99, label %after.99, !dbg !11
after.99:
  %v.139 = icmp ule i32 %v.70, %v.53, !dbg !11
  %v.140 = shl i32 %v.70, 5, !dbg !11
  %v.141 = add i32 %v.47, %v.140, !dbg !11
  br i1 %v.139, label %loop.46, label %after.46, !dbg !11
after.46:
  br label %after.45
after.45:
  %v.142 = phi <4 x float> [%v.130, %after.46], [zeroinitializer, %entry.0]
  %v.143 = phi <4 x float> [%v.133, %after.46], [zeroinitializer, %entry.0]
  %v.144 = call i32 asm "", "=v,0"(i32 %v.1) nounwind memory(none), !dbg !11
  %v.145 = icmp ult i32 %v.3, %c_size0, !dbg !14
  %v.146 = icmp ult i32 %v.5, %c_size1, !dbg !14
  %v.147 = and i1 %v.145, %v.146, !dbg !14
  %v.148 = and i32 %v.144, 15, !dbg !14
  %v.149 = lshr i32 %v.144, 6, !dbg !14
  %v.150 = and i32 %v.149, 1, !dbg !14
  %v.151 = shl i32 %v.150, 4, !dbg !14
  %v.152 = add i32 %v.148, %v.151, !dbg !14
  %v.153 = lshr i32 %v.144, 4, !dbg !14
  %v.154 = and i32 %v.153, 3, !dbg !14
  %v.155 = shl i32 %v.154, 2, !dbg !14
  %v.156 = bitcast <4 x float> %v.142 to <4 x i32>, !dbg !14
  %v.157 = trunc i64 %c_stride0 to i32, !dbg !14
  %v.158 = mul i32 %v.152, %v.157, !dbg !14
  %v.159 = shl i32 %v.155, 2, !dbg !14
  %v.160 = add i32 %v.158, %v.159, !dbg !14
  %v.161 = mul i32 %v.3, %v.157, !dbg !14
  %v.162 = shl i32 %v.5, 2, !dbg !14
  %v.163 = add i32 %v.161, %v.162, !dbg !14
  %v.164 = add i32 %v.163, %v.160, !dbg !14
  %v.165 = select i1 %v.147, i32 -2147483648, i32 0, !dbg !14
  %v.166 = zext i32 %v.165 to i64, !dbg !14
  %v.167 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %c, i16 0, i64 %v.166, i32 159744), !dbg !14
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.156, ptr addrspace(8) %v.167, i32 %v.164, i32 0, i32 0), !dbg !14
  %v.168 = bitcast <4 x float> %v.143 to <4 x i32>, !dbg !14
  %v.169 = add i32 %v.164, 64, !dbg !14
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.168, ptr addrspace(8) %v.167, i32 %v.169, i32 0, i32 0), !dbg !14
  ret void
}

declare <4 x float> @llvm.amdgcn.mfma.f32.16x16x16f16(<4 x half>, <4 x half>, <4 x float>, i32 immarg, i32 immarg, i32 immarg)
declare <4 x i32> @llvm.amdgcn.raw.ptr.buffer.load.v4i32(ptr addrspace(8), i32, i32, i32)
declare i32 @llvm.amdgcn.workgroup.id.x()
declare i32 @llvm.amdgcn.workgroup.id.y()
declare i32 @llvm.amdgcn.workitem.id.x()
declare i32 @llvm.smax.i32(i32, i32)
declare i32 @llvm.smin.i32(i32, i32)
declare i32 @llvm.umin.i32(i32, i32)
declare ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1), i16, i64, i32)
declare void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32>, ptr addrspace(8), i32, i32, i32)
declare void @llvm.amdgcn.s.barrier()
declare void @llvm.amdgcn.s.waitcnt(i32)
declare void @llvm.amdgcn.sched.barrier(i32)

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
!7 = !DILocation(line: 9, column: 16, scope: !4)
!8 = !DILocation(line: 9, column: 39, scope: !4)
!9 = !DILocation(line: 12, column: 13, scope: !4)
!10 = !DILocation(line: 13, column: 13, scope: !4)
!11 = !DILocation(line: 11, column: 5, scope: !4)
!12 = !{!"amdgpu-synchronize-as", !"local"}
!13 = !DILocation(line: 14, column: 15, scope: !4)
!14 = !DILocation(line: 15, column: 5, scope: !4)
