; atom for gfx950
target triple = "amdgcn-amd-amdhsa"

@__lds = internal addrspace(3) global [4096 x i8] undef, align 16

define protected amdgpu_kernel void @atom(ptr addrspace(1) %a, i32 %a_size0, i32 %a_size1, i64 %a_stride0, i64 %a_stride1, ptr addrspace(1) %b, i32 %b_size0, i32 %b_size1, i64 %b_stride0, i64 %b_stride1, ptr addrspace(1) %d, i32 %d_size0, i32 %d_size1, i64 %d_stride0, i64 %d_stride1) #0 !dbg !4 {
entry.0:
  %v.1 = call i32 @llvm.amdgcn.workitem.id.x()
  %v.2 = icmp ult i32 0, %a_size0, !dbg !7
  %v.3 = icmp ult i32 0, %a_size1, !dbg !7
  %v.4 = and i1 %v.2, %v.3, !dbg !7
  %v.5 = lshr i32 %v.1, 4, !dbg !7
  %v.6 = and i32 %v.5, 3, !dbg !7
  %v.7 = shl i32 %v.6, 1, !dbg !7
  %v.8 = xor i32 %v.1, %v.7, !dbg !7
  %v.9 = lshr i32 %v.8, 3, !dbg !7
  %v.10 = and i32 %v.9, 7, !dbg !7
  %v.11 = and i32 %v.8, 7, !dbg !7
  %v.12 = shl i32 %v.11, 4, !dbg !7
  %v.13 = trunc i64 %a_stride0 to i32, !dbg !7
  %v.14 = mul i32 %v.10, %v.13, !dbg !7
  %v.15 = add i32 %v.14, %v.12, !dbg !7
  %v.16 = getelementptr i8, ptr addrspace(1) %a, i64 -4096, !dbg !7
  %v.17 = select i1 %v.4, i32 -2147479552, i32 0, !dbg !7
  %v.18 = zext i32 %v.17 to i64, !dbg !7
  %v.19 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %v.16, i16 0, i64 %v.18, i32 159744), !dbg !7
  %v.20 = getelementptr i8, ptr addrspace(3) @__lds, i32 0, !dbg !7
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.19, ptr addrspace(3) %v.20, i32 16, i32 %v.15, i32 4096, i32 0, i32 0), !dbg !7
  %v.21 = shl i32 %v.13, 3, !dbg !7
  %v.22 = add i32 %v.21, 3072, !dbg !7
  %v.23 = getelementptr i8, ptr addrspace(3) @__lds, i32 0, !dbg !7
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.19, ptr addrspace(3) %v.23, i32 16, i32 %v.15, i32 %v.22, i32 1024, i32 0), !dbg !7
  %v.24 = icmp ult i32 0, %b_size0, !dbg !8
  %v.25 = icmp ult i32 0, %b_size1, !dbg !8
  %v.26 = and i1 %v.24, %v.25, !dbg !8
  %v.27 = trunc i64 %b_stride0 to i32, !dbg !8
  %v.28 = mul i32 %v.10, %v.27, !dbg !8
  %v.29 = add i32 %v.28, %v.12, !dbg !8
  %v.30 = getelementptr i8, ptr addrspace(1) %b, i64 -4096, !dbg !8
  %v.31 = select i1 %v.26, i32 -2147479552, i32 0, !dbg !8
  %v.32 = zext i32 %v.31 to i64, !dbg !8
  %v.33 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %v.30, i16 0, i64 %v.32, i32 159744), !dbg !8
  %v.34 = getelementptr i8, ptr addrspace(3) @__lds, i32 0, !dbg !8
  %v.35 = getelementptr i8, ptr addrspace(3) %v.34, i32 2048, !dbg !8
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.33, ptr addrspace(3) %v.35, i32 16, i32 %v.29, i32 4096, i32 0, i32 0), !dbg !8
  %v.36 = shl i32 %v.27, 3, !dbg !8
  %v.37 = add i32 %v.36, 3072, !dbg !8
  %v.38 = getelementptr i8, ptr addrspace(3) @__lds, i32 0, !dbg !8
  %v.39 = getelementptr i8, ptr addrspace(3) %v.38, i32 2048, !dbg !8
  call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %v.33, ptr addrspace(3) %v.39, i32 16, i32 %v.29, i32 %v.37, i32 1024, i32 0), !dbg !8
  call void @llvm.amdgcn.s.waitcnt(i32 3952), !dbg !7
  call void @llvm.amdgcn.s.waitcnt(i32 49279), !dbg !7
  fence syncscope("workgroup") release, !mmra !9, !dbg !7
  call void @llvm.amdgcn.s.barrier(), !dbg !7
  fence syncscope("workgroup") acquire, !mmra !9, !dbg !7
  %v.40 = and i32 %v.1, 15, !dbg !7
  %v.41 = shl i32 %v.40, 7, !dbg !7
  %v.42 = shl i32 %v.6, 4, !dbg !7
  %v.43 = add i32 %v.41, %v.42, !dbg !7
  %v.44 = lshr i32 %v.1, 1, !dbg !7
  %v.45 = and i32 %v.44, 3, !dbg !7
  %v.46 = shl i32 %v.45, 5, !dbg !7
  %v.47 = xor i32 %v.43, %v.46, !dbg !7
  %v.48 = xor i32 %v.47, 64, !dbg !7
  %v.49 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.48, !dbg !8
  %v.50 = getelementptr i8, ptr addrspace(3) %v.49, i32 2048, !dbg !8
  %v.51 = load <4 x i32>, ptr addrspace(3) %v.50, align 16, !dbg !8
  %v.52 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.47, !dbg !8
  %v.53 = getelementptr i8, ptr addrspace(3) %v.52, i32 2048, !dbg !8
  %v.54 = load <4 x i32>, ptr addrspace(3) %v.53, align 16, !dbg !8
  %v.55 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.48, !dbg !7
  %v.56 = load <4 x i32>, ptr addrspace(3) %v.55, align 16, !dbg !7
  %v.57 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.47, !dbg !7
  %v.58 = load <4 x i32>, ptr addrspace(3) %v.57, align 16, !dbg !7
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.59 = shufflevector <4 x i32> %v.58, <4 x i32> %v.56, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !10
  %v.60 = shufflevector <4 x i32> %v.54, <4 x i32> %v.51, <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, !dbg !10
  %v.61 = call <4 x float> @llvm.amdgcn.mfma.scale.f32.16x16x128.f8f6f4.v8i32.v8i32(<8 x i32> %v.59, <8 x i32> %v.60, <4 x float> zeroinitializer, i32 0, i32 1, i32 0, i32 0, i32 0, i32 0), !dbg !10
  call void @llvm.amdgcn.sched.barrier(i32 0)
  call void @llvm.amdgcn.sched.barrier(i32 0)
  call void @llvm.amdgcn.s.waitcnt(i32 49279), !dbg !11
  fence syncscope("workgroup") release, !mmra !9, !dbg !11
  call void @llvm.amdgcn.s.barrier(), !dbg !11
  fence syncscope("workgroup") acquire, !mmra !9, !dbg !11
  %v.62 = shl i32 %v.40, 2, !dbg !11
  %v.63 = shl i32 %v.6, 8, !dbg !11
  %v.64 = add i32 %v.62, %v.63, !dbg !11
  %v.65 = and i32 %v.5, 1, !dbg !11
  %v.66 = mul i32 %v.65, 192, !dbg !11
  %v.67 = lshr i32 %v.1, 5, !dbg !11
  %v.68 = and i32 %v.67, 1, !dbg !11
  %v.69 = shl i32 %v.68, 6, !dbg !11
  %v.70 = xor i32 %v.66, %v.69, !dbg !11
  %v.71 = xor i32 %v.64, %v.70, !dbg !11
  %v.72 = extractelement <4 x float> %v.61, i32 0, !dbg !11
  %v.73 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.71, !dbg !11
  %v.74 = bitcast float %v.72 to i32, !dbg !11
  store i32 %v.74, ptr addrspace(3) %v.73, align 4, !dbg !11
  %v.75 = extractelement <4 x float> %v.61, i32 1, !dbg !11
  %v.76 = xor i32 %v.71, 64, !dbg !11
  %v.77 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.76, !dbg !11
  %v.78 = bitcast float %v.75 to i32, !dbg !11
  store i32 %v.78, ptr addrspace(3) %v.77, align 4, !dbg !11
  %v.79 = extractelement <4 x float> %v.61, i32 2, !dbg !11
  %v.80 = xor i32 %v.71, 128, !dbg !11
  %v.81 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.80, !dbg !11
  %v.82 = bitcast float %v.79 to i32, !dbg !11
  store i32 %v.82, ptr addrspace(3) %v.81, align 4, !dbg !11
  %v.83 = extractelement <4 x float> %v.61, i32 3, !dbg !11
  %v.84 = xor i32 %v.71, 192, !dbg !11
  %v.85 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.84, !dbg !11
  %v.86 = bitcast float %v.83 to i32, !dbg !11
  store i32 %v.86, ptr addrspace(3) %v.85, align 4, !dbg !11
  call void @llvm.amdgcn.s.waitcnt(i32 49279), !dbg !11
  fence syncscope("workgroup") release, !mmra !9, !dbg !11
  call void @llvm.amdgcn.s.barrier(), !dbg !11
  fence syncscope("workgroup") acquire, !mmra !9, !dbg !11
  %v.87 = and i32 %v.1, 63, !dbg !11
  %v.88 = shl i32 %v.87, 4, !dbg !11
  %v.89 = xor i32 %v.88, %v.70, !dbg !11
  %v.90 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.89, !dbg !11
  %v.91 = load <4 x i32>, ptr addrspace(3) %v.90, align 16, !dbg !11
  %v.92 = icmp ult i32 0, %d_size0, !dbg !11
  %v.93 = icmp ult i32 0, %d_size1, !dbg !11
  %v.94 = and i1 %v.92, %v.93, !dbg !11
  %v.95 = lshr i32 %v.1, 2, !dbg !11
  %v.96 = and i32 %v.95, 15, !dbg !11
  %v.97 = and i32 %v.1, 3, !dbg !11
  %v.98 = shl i32 %v.97, 2, !dbg !11
  %v.99 = trunc i64 %d_stride0 to i32, !dbg !11
  %v.100 = mul i32 %v.96, %v.99, !dbg !11
  %v.101 = shl i32 %v.98, 2, !dbg !11
  %v.102 = add i32 %v.100, %v.101, !dbg !11
  %v.103 = select i1 %v.94, i32 -2147483648, i32 0, !dbg !11
  %v.104 = zext i32 %v.103 to i64, !dbg !11
  %v.105 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %d, i16 0, i64 %v.104, i32 159744), !dbg !11
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.91, ptr addrspace(8) %v.105, i32 %v.102, i32 0, i32 0), !dbg !11
  ret void
}

declare <4 x float> @llvm.amdgcn.mfma.scale.f32.16x16x128.f8f6f4.v8i32.v8i32(<8 x i32>, <8 x i32>, <4 x float>, i32 immarg, i32 immarg, i32 immarg, i32, i32 immarg, i32)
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
!7 = !DILocation(line: 8, column: 9, scope: !4)
!8 = !DILocation(line: 9, column: 9, scope: !4)
!9 = !{!"amdgpu-synchronize-as", !"local"}
!10 = !DILocation(line: 10, column: 25, scope: !4)
!11 = !DILocation(line: 10, column: 5, scope: !4)
