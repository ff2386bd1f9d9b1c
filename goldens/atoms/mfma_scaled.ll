; atom for gfx950
target triple = "amdgcn-amd-amdhsa"

@__lds = internal addrspace(3) global [3584 x i8] undef, align 16

define protected amdgpu_kernel void @atom(ptr addrspace(1) %a, i32 %a_size0, i32 %a_size1, i64 %a_stride0, i64 %a_stride1, ptr addrspace(1) %a_scales, i64 %a_scales_stride0, i64 %a_scales_stride1, ptr addrspace(1) %b, i32 %b_size0, i32 %b_size1, i64 %b_stride0, i64 %b_stride1, ptr addrspace(1) %b_scales, i64 %b_scales_stride0, i64 %b_scales_stride1, ptr addrspace(1) %d, i32 %d_size0, i32 %d_size1, i64 %d_stride0, i64 %d_stride1) #0 !dbg !4 {
entry.0:
  %v.1 = call i32 @llvm.amdgcn.workitem.id.x()
  %v.2 = call i32 @llvm.amdgcn.readfirstlane.i32(i32 %v.1)
  %v.3 = add i32 %a_size1, -1, !dbg !7
  %v.4 = ashr i32 %v.3, 5, !dbg !7
  %v.5 = add i32 %v.4, 1, !dbg !7
  %v.6 = add i32 %b_size1, -1, !dbg !7
  %v.7 = ashr i32 %v.6, 5, !dbg !7
  %v.8 = add i32 %v.7, 1, !dbg !7
  %v.9 = icmp ult i32 0, %a_size0, !dbg !8
  %v.10 = icmp ult i32 0, %a_size1, !dbg !8
  %v.11 = and i1 %v.9, %v.10, !dbg !8
  %v.12 = lshr i32 %v.1, 4, !dbg !8
  %v.13 = and i32 %v.12, 3, !dbg !8
  %v.14 = shl i32 %v.13, 1, !dbg !8
  %v.15 = xor i32 %v.1, %v.14, !dbg !8
  %v.16 = lshr i32 %v.15, 3, !dbg !8
  %v.17 = and i32 %v.16, 7, !dbg !8
  %v.18 = and i32 %v.15, 7, !dbg !8
  %v.19 = shl i32 %v.18, 4, !dbg !8
  %v.20 = trunc i64 %a_stride0 to i32, !dbg !8
  %v.21 = mul i32 %v.17, %v.20, !dbg !8
  %v.22 = add i32 %v.21, %v.19, !dbg !8
  %v.23 = getelementptr i8, ptr addrspace(1) %a, i64 -4096, !dbg !8
  %v.24 = select i1 %v.11, i32 -2147479552, i32 0, !dbg !8
  %v.25 = zext i32 %v.24 to i64, !dbg !8
  %v.26 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %v.23, i16 0, i64 %v.25, i32 159744), !dbg !8
  %v.27 = getelementptr i8, ptr addrspace(3) @__lds, i32 0, !dbg !8
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.26, ptr addrspace(3) %v.27, i32 16, i32 %v.22, i32 4096, i32 0, i32 0), !dbg !8
  %v.28 = shl i32 %v.20, 3, !dbg !8
  %v.29 = add i32 %v.28, 3072, !dbg !8
  %v.30 = getelementptr i8, ptr addrspace(3) @__lds, i32 0, !dbg !8
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.26, ptr addrspace(3) %v.30, i32 16, i32 %v.22, i32 %v.29, i32 1024, i32 0), !dbg !8
  %v.31 = icmp ult i32 0, %v.5, !dbg !8
  %v.32 = and i1 %v.9, %v.31, !dbg !8
  %v.33 = lshr i32 %v.2, 4, !dbg !8
  %v.34 = and i32 %v.33, 3, !dbg !8
  %v.35 = shl i32 %v.34, 6, !dbg !8
  %v.36 = and i32 %v.1, 15, !dbg !8
  %v.37 = trunc i64 %a_scales_stride0 to i32, !dbg !8
  %v.38 = mul i32 %v.36, %v.37, !dbg !8
  %v.39 = select i1 %v.32, i32 -2147483648, i32 0, !dbg !8
  %v.40 = zext i32 %v.39 to i64, !dbg !8
  %v.41 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %a_scales, i16 0, i64 %v.40, i32 159744), !dbg !8
  %v.42 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.35, !dbg !8
  %v.43 = getelementptr i8, ptr addrspace(3) %v.42, i32 2048, !dbg !8
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.41, ptr addrspace(3) %v.43, i32 4, i32 %v.38, i32 0, i32 0, i32 0), !dbg !8
  %v.44 = icmp ult i32 0, %b_size0, !dbg !9
  %v.45 = icmp ult i32 0, %b_size1, !dbg !9
  %v.46 = and i1 %v.44, %v.45, !dbg !9
  %v.47 = and i32 %v.12, 1, !dbg !9
  %v.48 = shl i32 %v.47, 1, !dbg !9
  %v.49 = xor i32 %v.1, %v.48, !dbg !9
  %v.50 = lshr i32 %v.49, 2, !dbg !9
  %v.51 = and i32 %v.50, 15, !dbg !9
  %v.52 = and i32 %v.49, 3, !dbg !9
  %v.53 = shl i32 %v.52, 4, !dbg !9
  %v.54 = trunc i64 %b_stride0 to i32, !dbg !9
  %v.55 = mul i32 %v.51, %v.54, !dbg !9
  %v.56 = add i32 %v.55, %v.53, !dbg !9
  %v.57 = select i1 %v.46, i32 -2147483648, i32 0, !dbg !9
  %v.58 = zext i32 %v.57 to i64, !dbg !9
  %v.59 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %b, i16 0, i64 %v.58, i32 159744), !dbg !9
  %v.60 = getelementptr i8, ptr addrspace(3) @__lds, i32 0, !dbg !9
  %v.61 = getelementptr i8, ptr addrspace(3) %v.60, i32 2304, !dbg !9
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.59, ptr addrspace(3) %v.61, i32 16, i32 %v.56, i32 0, i32 0, i32 0), !dbg !9
  %v.62 = icmp ult i32 0, %v.8, !dbg !9
  %v.63 = and i1 %v.44, %v.62, !dbg !9
  %v.64 = trunc i64 %b_scales_stride0 to i32, !dbg !9
  %v.65 = mul i32 %v.36, %v.64, !dbg !9
  %v.66 = select i1 %v.63, i32 -2147483648, i32 0, !dbg !9
  %v.67 = zext i32 %v.66 to i64, !dbg !9
  %v.68 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %b_scales, i16 0, i64 %v.67, i32 159744), !dbg !9
  %v.69 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.35, !dbg !9
  %v.70 = getelementptr i8, ptr addrspace(3) %v.69, i32 3328, !dbg !9
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.68, ptr addrspace(3) %v.70, i32 4, i32 %v.65, i32 0, i32 0, i32 0), !dbg !9
  call void @llvm.amdgcn.s.waitcnt(i32 3952), !dbg !8
  call void @llvm.amdgcn.s.waitcnt(i32 49279), !dbg !8
  fence syncscope("workgroup") release, !mmra !10, !dbg !8
  call void @llvm.amdgcn.s.barrier(), !dbg !8
  fence syncscope("workgroup") acquire, !mmra !10, !dbg !8
  %v.71 = shl i32 %v.36, 2, !dbg !8
  %v.72 = add i32 %v.71, %v.13, !dbg !8
  %v.73 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.72, !dbg !9
  %v.74 = getelementptr i8, ptr addrspace(3) %v.73, i32 3328, !dbg !9
  %v.75 = load i8, ptr addrspace(3) %v.74, align 1, !dbg !9
  %v.76 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.72, !dbg !8
  %v.77 = getelementptr i8, ptr addrspace(3) %v.76, i32 2048, !dbg !8
  %v.78 = load i8, ptr addrspace(3) %v.77, align 1, !dbg !8
  %v.79 = shl i32 %v.36, 6, !dbg !9
  %v.80 = shl i32 %v.13, 4, !dbg !8
  %v.81 = add i32 %v.79, %v.80, !dbg !9
  %v.82 = lshr i32 %v.1, 2, !dbg !9
  %v.83 = and i32 %v.82, 1, !dbg !9
  %v.84 = shl i32 %v.83, 5, !dbg !9
  %v.85 = xor i32 %v.81, %v.84, !dbg !9
  %v.86 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.85, !dbg !9
  %v.87 = getelementptr i8, ptr addrspace(3) %v.86, i32 2304, !dbg !9
  %v.88 = load <4 x i32>, ptr addrspace(3) %v.87, align 16, !dbg !9
  %v.89 = shl i32 %v.36, 7, !dbg !8
  %v.90 = add i32 %v.89, %v.80, !dbg !8
  %v.91 = lshr i32 %v.1, 1, !dbg !8
  %v.92 = and i32 %v.91, 3, !dbg !8
  %v.93 = shl i32 %v.92, 5, !dbg !8
  %v.94 = xor i32 %v.90, %v.93, !dbg !8
  %v.95 = xor i32 %v.94, 64, !dbg !8
  %v.96 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.95, !dbg !8
  %v.97 = load <4 x i32>, ptr addrspace(3) %v.96, align 16, !dbg !8
  %v.98 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.94, !dbg !8
  %v.99 = load <4 x i32>, ptr addrspace(3) %v.98, align 16, !dbg !8
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.100 = shufflevector <4 x i32> %v.99, <4 x i32> %v.97, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !11
  %v.101 = zext i8 %v.78 to i32, !dbg !8
  %v.102 = call i32 asm "", "=v,0"(i32 %v.101) nounwind memory(none), !dbg !11
  %v.103 = zext i8 %v.75 to i32, !dbg !9
  %v.104 = call i32 asm "", "=v,0"(i32 %v.103) nounwind memory(none), !dbg !11
  %v.105 = call <4 x float> @llvm.amdgcn.mfma.scale.f32.16x16x128.f8f6f4.v8i32.v4i32(<8 x i32> %v.100, <4 x i32> %v.88, <4 x float> zeroinitializer, i32 0, i32 4, i32 0, i32 %v.102, i32 0, i32 %v.104), !dbg !11
  call void @llvm.amdgcn.sched.barrier(i32 0)
  call void @llvm.amdgcn.sched.barrier(i32 0)
  call void @llvm.amdgcn.s.waitcnt(i32 49279), !dbg !12
  fence syncscope("workgroup") release, !mmra !10, !dbg !12
  call void @llvm.amdgcn.s.barrier(), !dbg !12
  fence syncscope("workgroup") acquire, !mmra !10, !dbg !12
  %v.106 = shl i32 %v.13, 8, !dbg !12
  %v.107 = add i32 %v.71, %v.106, !dbg !12
  %v.108 = mul i32 %v.47, 192, !dbg !12
  %v.109 = lshr i32 %v.1, 5, !dbg !12
  %v.110 = and i32 %v.109, 1, !dbg !12
  %v.111 = shl i32 %v.110, 6, !dbg !12
  %v.112 = xor i32 %v.108, %v.111, !dbg !12
  %v.113 = xor i32 %v.107, %v.112, !dbg !12
  %v.114 = extractelement <4 x float> %v.105, i32 0, !dbg !12
  %v.115 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.113, !dbg !12
  %v.116 = bitcast float %v.114 to i32, !dbg !12
  store i32 %v.116, ptr addrspace(3) %v.115, align 4, !dbg !12
  %v.117 = extractelement <4 x float> %v.105, i32 1, !dbg !12
  %v.118 = xor i32 %v.113, 64, !dbg !12
  %v.119 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.118, !dbg !12
  %v.120 = bitcast float %v.117 to i32, !dbg !12
  store i32 %v.120, ptr addrspace(3) %v.119, align 4, !dbg !12
  %v.121 = extractelement <4 x float> %v.105, i32 2, !dbg !12
  %v.122 = xor i32 %v.113, 128, !dbg !12
  %v.123 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.122, !dbg !12
  %v.124 = bitcast float %v.121 to i32, !dbg !12
  store i32 %v.124, ptr addrspace(3) %v.123, align 4, !dbg !12
  %v.125 = extractelement <4 x float> %v.105, i32 3, !dbg !12
  %v.126 = xor i32 %v.113, 192, !dbg !12
  %v.127 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.126, !dbg !12
  %v.128 = bitcast float %v.125 to i32, !dbg !12
  store i32 %v.128, ptr addrspace(3) %v.127, align 4, !dbg !12
  call void @llvm.amdgcn.s.waitcnt(i32 49279), !dbg !12
  fence syncscope("workgroup") release, !mmra !10, !dbg !12
  call void @llvm.amdgcn.s.barrier(), !dbg !12
  fence syncscope("workgroup") acquire, !mmra !10, !dbg !12
  %v.129 = and i32 %v.1, 63, !dbg !12
  %v.130 = shl i32 %v.129, 4, !dbg !12
  %v.131 = xor i32 %v.130, %v.112, !dbg !12
  %v.132 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.131, !dbg !12
  %v.133 = load <4 x i32>, ptr addrspace(3) %v.132, align 16, !dbg !12
  %v.134 = icmp ult i32 0, %d_size0, !dbg !12
  %v.135 = icmp ult i32 0, %d_size1, !dbg !12
  %v.136 = and i1 %v.134, %v.135, !dbg !12
  %v.137 = and i32 %v.82, 15, !dbg !12
  %v.138 = and i32 %v.1, 3, !dbg !12
  %v.139 = shl i32 %v.138, 2, !dbg !12
  %v.140 = trunc i64 %d_stride0 to i32, !dbg !12
  %v.141 = mul i32 %v.137, %v.140, !dbg !12
  %v.142 = shl i32 %v.139, 2, !dbg !12
  %v.143 = add i32 %v.141, %v.142, !dbg !12
  %v.144 = select i1 %v.136, i32 -2147483648, i32 0, !dbg !12
  %v.145 = zext i32 %v.144 to i64, !dbg !12
  %v.146 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %d, i16 0, i64 %v.145, i32 159744), !dbg !12
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.133, ptr addrspace(8) %v.146, i32 %v.143, i32 0, i32 0), !dbg !12
  ret void
}

declare <4 x float> @llvm.amdgcn.mfma.scale.f32.16x16x128.f8f6f4.v8i32.v4i32(<8 x i32>, <4 x i32>, <4 x float>, i32 immarg, i32 immarg, i32 immarg, i32, i32 immarg, i32)
declare i32 @llvm.amdgcn.readfirstlane.i32(i32)
declare i32 @llvm.amdgcn.workitem.id.x()
declare ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1), i16, i64, i32)
declare void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8), ptr addrspace(3), i32, i32, i32, i32, i32)
declare void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32>, ptr addrspace(8), i32, i32, i32)
declare void @llvm.amdgcn.s.barrier()
declare void @llvm.amdgcn.s.waitcnt(i32)
declare void @llvm.amdgcn.sched.barrier(i32)

attributes #0 = { nounwind "amdgpu-flat-work-group-size"="64,64" "uniform-work-group-size"="true" "amdgpu-agpr-alloc"="0" "amdgpu-no-completion-action" "amdgpu-no-default-queue" "amdgpu-no-dispatch-id" "amdgpu-no-dispatch-ptr" "amdgpu-no-flat-scratch-init" "amdgpu-no-heap-ptr" "amdgpu-no-hostcall-ptr" "amdgpu-no-implicitarg-ptr" "amdgpu-no-lds-kernel-id" "amdgpu-no-multigrid-sync-arg" "amdgpu-no-queue-ptr" "amdgpu-no-workitem-id-y" "amdgpu-no-workitem-id-z" }

!llvm.dbg.cu = !{!1}
!llvm.module.flags = !{!5, !6}
!0 = !DIFile(filename: "sources.py", directory: "")
!1 = distinct !DICompileUnit(language: DW_LANG_C, file: !0, emissionKind: NoDebug)
!2 = !{}
!3 = !DISubroutineType(types: !2)
!4 = distinct !DISubprogram(name: "atom", file: !0, type: !3, spFlags: DISPFlagDefinition, unit: !1)
!5 = !{i32 2, !"Debug Info Version", i32 3}
!6 = !{i32 1, !"amdhsa_code_object_version", i32 500}
!7 = !DILocation(line: 7, column: 1, scope: !4)
!8 = !DILocation(line: 8, column: 9, scope: !4)
!9 = !DILocation(line: 9, column: 9, scope: !4)
!10 = !{!"amdgpu-synchronize-as", !"local"}
!11 = !DILocation(line: 10, column: 25, scope: !4)
!12 = !DILocation(line: 10, column: 5, scope: !4)
