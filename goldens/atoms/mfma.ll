; atom for gfx942
target triple = "amdgcn-amd-amdhsa"

@__lds = internal addrspace(3) global [2048 x i8] undef, align 16

define protected amdgpu_kernel void @atom(ptr addrspace(1) %a, i32 %a_size0, i32 %a_size1, i64 %a_stride0, i64 %a_stride1, ptr addrspace(1) %b, i32 %b_size0, i32 %b_size1, i64 %b_stride0, i64 %b_stride1, ptr addrspace(1) %d, i32 %d_size0, i32 %d_size1, i64 %d_stride0, i64 %d_stride1) #0 !dbg !4 {
entry.0:
  %v.1 = call i32 @llvm.amdgcn.workitem.id.x()
  %v.2 = icmp ult i32 0, %a_size0, !dbg !7
  %v.3 = icmp ult i32 0, %a_size1, !dbg !7
  %v.4 = and i1 %v.2, %v.3, !dbg !7
  %v.5 = lshr i32 %v.1, 1, !dbg !7
  %v.6 = and i32 %v.5, 15, !dbg !7
  %v.7 = and i32 %v.1, 1, !dbg !7
  %v.8 = shl i32 %v.7, 3, !dbg !7
  %v.9 = trunc i64 %a_stride0 to i32, !dbg !7
  %v.10 = mul i32 %v.6, %v.9, !dbg !7
  %v.11 = shl i32 %v.8, 1, !dbg !7
  %v.12 = add i32 %v.10, %v.11, !dbg !7
  %v.13 = select i1 %v.4, i32 -2147483648, i32 0, !dbg !7
  %v.14 = zext i32 %v.13 to i64, !dbg !7
  %v.15 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %a, i16 0, i64 %v.14, i32 159744), !dbg !7
  %v.16 = call <4 x i32> @llvm.amdgcn.raw.ptr.buffer.load.v4i32(ptr addrspace(8) %v.15, i32 %v.12, i32 0, i32 0), !dbg !7
  %v.17 = icmp ult i32 0, %b_size0, !dbg !8
  %v.18 = icmp ult i32 0, %b_size1, !dbg !8
  %v.19 = and i1 %v.17, %v.18, !dbg !8
  %v.20 = trunc i64 %b_stride0 to i32, !dbg !8
  %v.21 = mul i32 %v.6, %v.20, !dbg !8
  %v.22 = add i32 %v.21, %v.11, !dbg !8
  %v.23 = select i1 %v.19, i32 -2147483648, i32 0, !dbg !8
  %v.24 = zext i32 %v.23 to i64, !dbg !8
  %v.25 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %b, i16 0, i64 %v.24, i32 159744), !dbg !8
  %v.26 = call <4 x i32> @llvm.amdgcn.raw.ptr.buffer.load.v4i32(ptr addrspace(8) %v.25, i32 %v.22, i32 0, i32 0), !dbg !8
  %v.27 = lshr i32 %v.1, 5, !dbg !7
  %v.28 = and i32 %v.27, 1, !dbg !7
  %v.29 = shl i32 %v.28, 9, !dbg !7
  %v.30 = and i32 %v.1, 31, !dbg !7
  %v.31 = shl i32 %v.30, 4, !dbg !7
  %v.32 = lshr i32 %v.1, 3, !dbg !7
  %v.33 = and i32 %v.32, 1, !dbg !7
  %v.34 = shl i32 %v.33, 4, !dbg !7
  %v.35 = xor i32 %v.31, %v.34, !dbg !7
  %v.36 = add i32 %v.35, %v.29, !dbg !7
  %v.37 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.36, !dbg !7
  store <4 x i32> %v.16, ptr addrspace(3) %v.37, align 16, !dbg !7
  %v.38 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.36, !dbg !8
  %v.39 = getelementptr i8, ptr addrspace(3) %v.38, i32 1024, !dbg !8
  store <4 x i32> %v.26, ptr addrspace(3) %v.39, align 16, !dbg !8
  call void @llvm.amdgcn.s.waitcnt(i32 49279), !dbg !7
  fence syncscope("workgroup") release, !mmra !9, !dbg !7
  call void @llvm.amdgcn.s.barrier(), !dbg !7
  fence syncscope("workgroup") acquire, !mmra !9, !dbg !7
  %v.40 = and i32 %v.1, 15, !dbg !7
  %v.41 = shl i32 %v.40, 5, !dbg !7
  %v.42 = lshr i32 %v.1, 4, !dbg !7
  %v.43 = and i32 %v.42, 3, !dbg !7
  %v.44 = shl i32 %v.43, 3, !dbg !7
  %v.45 = add i32 %v.41, %v.44, !dbg !7
  %v.46 = lshr i32 %v.1, 2, !dbg !7
  %v.47 = and i32 %v.46, 1, !dbg !7
  %v.48 = shl i32 %v.47, 4, !dbg !7
  %v.49 = xor i32 %v.45, %v.48, !dbg !7
  %v.50 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.49, !dbg !8
  %v.51 = getelementptr i8, ptr addrspace(3) %v.50, i32 1024, !dbg !8
  %v.52 = load <2 x i32>, ptr addrspace(3) %v.51, align 8, !dbg !8
  %v.53 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.49, !dbg !7
  %v.54 = load <2 x i32>, ptr addrspace(3) %v.53, align 8, !dbg !7
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.55 = bitcast <2 x i32> %v.54 to <4 x i16>, !dbg !10
  %v.56 = bitcast <2 x i32> %v.52 to <4 x i16>, !dbg !10
  %v.57 = call <4 x float> @llvm.amdgcn.mfma.f32.16x16x16bf16.1k(<4 x i16> %v.55, <4 x i16> %v.56, <4 x float> zeroinitializer, i32 0, i32 0, i32 0), !dbg !10
  call void @llvm.amdgcn.sched.barrier(i32 0)
  call void @llvm.amdgcn.sched.barrier(i32 0)
  call void @llvm.amdgcn.s.waitcnt(i32 49279), !dbg !11
  fence syncscope("workgroup") release, !mmra !9, !dbg !11
  call void @llvm.amdgcn.s.barrier(), !dbg !11
  fence syncscope("workgroup") acquire, !mmra !9, !dbg !11
  %v.58 = shl i32 %v.40, 2, !dbg !11
  %v.59 = shl i32 %v.43, 8, !dbg !11
  %v.60 = add i32 %v.58, %v.59, !dbg !11
  %v.61 = extractelement <4 x float> %v.57, i32 0, !dbg !11
  %v.62 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.60, !dbg !11
  %v.63 = bitcast float %v.61 to i32, !dbg !11
  store i32 %v.63, ptr addrspace(3) %v.62, align 4, !dbg !11
  %v.64 = extractelement <4 x float> %v.57, i32 1, !dbg !11
  %v.65 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.60, !dbg !11
  %v.66 = getelementptr i8, ptr addrspace(3) %v.65, i32 64, !dbg !11
  %v.67 = bitcast float %v.64 to i32, !dbg !11
  store i32 %v.67, ptr addrspace(3) %v.66, align 4, !dbg !11
  %v.68 = extractelement <4 x float> %v.57, i32 2, !dbg !11
  %v.69 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.60, !dbg !11
  %v.70 = getelementptr i8, ptr addrspace(3) %v.69, i32 128, !dbg !11
  %v.71 = bitcast float %v.68 to i32, !dbg !11
  store i32 %v.71, ptr addrspace(3) %v.70, align 4, !dbg !11
  %v.72 = extractelement <4 x float> %v.57, i32 3, !dbg !11
  %v.73 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.60, !dbg !11
  %v.74 = getelementptr i8, ptr addrspace(3) %v.73, i32 192, !dbg !11
  %v.75 = bitcast float %v.72 to i32, !dbg !11
  store i32 %v.75, ptr addrspace(3) %v.74, align 4, !dbg !11
  call void @llvm.amdgcn.s.waitcnt(i32 49279), !dbg !11
  fence syncscope("workgroup") release, !mmra !9, !dbg !11
  call void @llvm.amdgcn.s.barrier(), !dbg !11
  fence syncscope("workgroup") acquire, !mmra !9, !dbg !11
  %v.76 = and i32 %v.1, 63, !dbg !11
  %v.77 = shl i32 %v.76, 4, !dbg !11
  %v.78 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.77, !dbg !11
  %v.79 = load <4 x i32>, ptr addrspace(3) %v.78, align 16, !dbg !11
  %v.80 = icmp ult i32 0, %d_size0, !dbg !11
  %v.81 = icmp ult i32 0, %d_size1, !dbg !11
  %v.82 = and i1 %v.80, %v.81, !dbg !11
  %v.83 = and i32 %v.46, 15, !dbg !11
  %v.84 = and i32 %v.1, 3, !dbg !11
  %v.85 = shl i32 %v.84, 2, !dbg !11
  %v.86 = trunc i64 %d_stride0 to i32, !dbg !11
  %v.87 = mul i32 %v.83, %v.86, !dbg !11
  %v.88 = shl i32 %v.85, 2, !dbg !11
  %v.89 = add i32 %v.87, %v.88, !dbg !11
  %v.90 = select i1 %v.82, i32 -2147483648, i32 0, !dbg !11
  %v.91 = zext i32 %v.90 to i64, !dbg !11
  %v.92 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %d, i16 0, i64 %v.91, i32 159744), !dbg !11
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.79, ptr addrspace(8) %v.92, i32 %v.89, i32 0, i32 0), !dbg !11
  ret void
}

declare <4 x float> @llvm.amdgcn.mfma.f32.16x16x16bf16.1k(<4 x i16>, <4 x i16>, <4 x float>, i32 immarg, i32 immarg, i32 immarg)
declare <4 x i32> @llvm.amdgcn.raw.ptr.buffer.load.v4i32(ptr addrspace(8), i32, i32, i32)
declare i32 @llvm.amdgcn.workitem.id.x()
declare ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1), i16, i64, i32)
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
