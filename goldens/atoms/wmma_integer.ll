; atom for gfx1201
target triple = "amdgcn-amd-amdhsa"

@__lds = internal addrspace(3) global [1024 x i8] undef, align 16

define protected amdgpu_kernel void @atom(ptr addrspace(1) %a, i32 %a_size0, i32 %a_size1, i64 %a_stride0, i64 %a_stride1, ptr addrspace(1) %b, i32 %b_size0, i32 %b_size1, i64 %b_stride0, i64 %b_stride1, ptr addrspace(1) %d, i32 %d_size0, i32 %d_size1, i64 %d_stride0, i64 %d_stride1) #0 !dbg !4 {
entry.0:
  %v.1 = call i32 @llvm.amdgcn.workitem.id.x()
  %v.2 = icmp ult i32 0, %a_size0, !dbg !7
  %v.3 = icmp ult i32 0, %a_size1, !dbg !7
  %v.4 = and i1 %v.2, %v.3, !dbg !7
  %v.5 = and i32 %v.1, 15, !dbg !7
  %v.6 = trunc i64 %a_stride0 to i32, !dbg !7
  %v.7 = mul i32 %v.5, %v.6, !dbg !7
  %v.8 = select i1 %v.4, i32 -2147483648, i32 0, !dbg !7
  %v.9 = zext i32 %v.8 to i64, !dbg !7
  %v.10 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %a, i16 0, i64 %v.9, i32 822243328), !dbg !7
  %v.11 = call <4 x i32> @llvm.amdgcn.raw.ptr.buffer.load.v4i32(ptr addrspace(8) %v.10, i32 %v.7, i32 0, i32 0), !dbg !7
  %v.12 = icmp ult i32 0, %b_size0, !dbg !8
  %v.13 = icmp ult i32 0, %b_size1, !dbg !8
  %v.14 = and i1 %v.12, %v.13, !dbg !8
  %v.15 = trunc i64 %b_stride0 to i32, !dbg !8
  %v.16 = mul i32 %v.5, %v.15, !dbg !8
  %v.17 = select i1 %v.14, i32 -2147483648, i32 0, !dbg !8
  %v.18 = zext i32 %v.17 to i64, !dbg !8
  %v.19 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %b, i16 0, i64 %v.18, i32 822243328), !dbg !8
  %v.20 = call <4 x i32> @llvm.amdgcn.raw.ptr.buffer.load.v4i32(ptr addrspace(8) %v.19, i32 %v.16, i32 0, i32 0), !dbg !8
  %v.21 = lshr i32 %v.1, 4, !dbg !7
  %v.22 = and i32 %v.21, 1, !dbg !7
  %v.23 = shl i32 %v.22, 8, !dbg !7
  %v.24 = shl i32 %v.5, 4, !dbg !7
  %v.25 = add i32 %v.24, %v.23, !dbg !7
  %v.26 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.25, !dbg !7
  store <4 x i32> %v.11, ptr addrspace(3) %v.26, align 16, !dbg !7
  %v.27 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.25, !dbg !8
  %v.28 = getelementptr i8, ptr addrspace(3) %v.27, i32 512, !dbg !8
  store <4 x i32> %v.20, ptr addrspace(3) %v.28, align 16, !dbg !8
  call void @llvm.amdgcn.s.wait.dscnt(i16 0), !dbg !7
  fence syncscope("workgroup") release, !mmra !9, !dbg !7
  call void @llvm.amdgcn.s.barrier(), !dbg !7
  fence syncscope("workgroup") acquire, !mmra !9, !dbg !7
  %v.29 = shl i32 %v.22, 3, !dbg !7
  %v.30 = add i32 %v.24, %v.29, !dbg !7
  %v.31 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.30, !dbg !8
  %v.32 = getelementptr i8, ptr addrspace(3) %v.31, i32 512, !dbg !8
  %v.33 = load <2 x i32>, ptr addrspace(3) %v.32, align 8, !dbg !8
  %v.34 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.30, !dbg !7
  %v.35 = load <2 x i32>, ptr addrspace(3) %v.34, align 8, !dbg !7
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %v.36 = call <8 x i32> @llvm.amdgcn.wmma.i32.16x16x16.iu8.v8i32.v2i32(i1 false, <2 x i32> %v.35, i1 true, <2 x i32> %v.33, <8 x i32> zeroinitializer, i1 false), !dbg !10
  call void @llvm.amdgcn.sched.barrier(i32 0)
  call void @llvm.amdgcn.sched.barrier(i32 0)
  call void @llvm.amdgcn.s.wait.dscnt(i16 0), !dbg !11
  fence syncscope("workgroup") release, !mmra !9, !dbg !11
  call void @llvm.amdgcn.s.barrier(), !dbg !11
  fence syncscope("workgroup") acquire, !mmra !9, !dbg !11
  %v.37 = shl i32 %v.5, 2, !dbg !11
  %v.38 = shl i32 %v.22, 9, !dbg !11
  %v.39 = add i32 %v.37, %v.38, !dbg !11
  %v.40 = shl i32 %v.22, 6, !dbg !11
  %v.41 = xor i32 %v.39, %v.40, !dbg !11
  %v.42 = extractelement <8 x i32> %v.36, i32 0, !dbg !11
  %v.43 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.41, !dbg !11
  store i32 %v.42, ptr addrspace(3) %v.43, align 4, !dbg !11
  %v.44 = extractelement <8 x i32> %v.36, i32 1, !dbg !11
  %v.45 = xor i32 %v.41, 64, !dbg !11
  %v.46 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.45, !dbg !11
  store i32 %v.44, ptr addrspace(3) %v.46, align 4, !dbg !11
  %v.47 = extractelement <8 x i32> %v.36, i32 2, !dbg !11
  %v.48 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.41, !dbg !11
  %v.49 = getelementptr i8, ptr addrspace(3) %v.48, i32 128, !dbg !11
  store i32 %v.47, ptr addrspace(3) %v.49, align 4, !dbg !11
  %v.50 = extractelement <8 x i32> %v.36, i32 3, !dbg !11
  %v.51 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.45, !dbg !11
  %v.52 = getelementptr i8, ptr addrspace(3) %v.51, i32 128, !dbg !11
  store i32 %v.50, ptr addrspace(3) %v.52, align 4, !dbg !11
  %v.53 = extractelement <8 x i32> %v.36, i32 4, !dbg !11
  %v.54 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.41, !dbg !11
  %v.55 = getelementptr i8, ptr addrspace(3) %v.54, i32 256, !dbg !11
  store i32 %v.53, ptr addrspace(3) %v.55, align 4, !dbg !11
  %v.56 = extractelement <8 x i32> %v.36, i32 5, !dbg !11
  %v.57 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.45, !dbg !11
  %v.58 = getelementptr i8, ptr addrspace(3) %v.57, i32 256, !dbg !11
  store i32 %v.56, ptr addrspace(3) %v.58, align 4, !dbg !11
  %v.59 = extractelement <8 x i32> %v.36, i32 6, !dbg !11
  %v.60 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.41, !dbg !11
  %v.61 = getelementptr i8, ptr addrspace(3) %v.60, i32 384, !dbg !11
  store i32 %v.59, ptr addrspace(3) %v.61, align 4, !dbg !11
  %v.62 = extractelement <8 x i32> %v.36, i32 7, !dbg !11
  %v.63 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.45, !dbg !11
  %v.64 = getelementptr i8, ptr addrspace(3) %v.63, i32 384, !dbg !11
  store i32 %v.62, ptr addrspace(3) %v.64, align 4, !dbg !11
  call void @llvm.amdgcn.s.wait.dscnt(i16 0), !dbg !11
  fence syncscope("workgroup") release, !mmra !9, !dbg !11
  call void @llvm.amdgcn.s.barrier(), !dbg !11
  fence syncscope("workgroup") acquire, !mmra !9, !dbg !11
  %v.65 = and i32 %v.1, 31, !dbg !11
  %v.66 = shl i32 %v.65, 4, !dbg !11
  %v.67 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.66, !dbg !11
  %v.68 = load <4 x i32>, ptr addrspace(3) %v.67, align 16, !dbg !11
  %v.69 = xor i32 %v.66, 64, !dbg !11
  %v.70 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.69, !dbg !11
  %v.71 = getelementptr i8, ptr addrspace(3) %v.70, i32 512, !dbg !11
  %v.72 = load <4 x i32>, ptr addrspace(3) %v.71, align 16, !dbg !11
  %v.73 = icmp ult i32 0, %d_size0, !dbg !11
  %v.74 = icmp ult i32 0, %d_size1, !dbg !11
  %v.75 = and i1 %v.73, %v.74, !dbg !11
  %v.76 = lshr i32 %v.1, 2, !dbg !11
  %v.77 = and i32 %v.76, 7, !dbg !11
  %v.78 = and i32 %v.1, 3, !dbg !11
  %v.79 = shl i32 %v.78, 2, !dbg !11
  %v.80 = trunc i64 %d_stride0 to i32, !dbg !11
  %v.81 = mul i32 %v.77, %v.80, !dbg !11
  %v.82 = shl i32 %v.79, 2, !dbg !11
  %v.83 = add i32 %v.81, %v.82, !dbg !11
  %v.84 = select i1 %v.75, i32 -2147483648, i32 0, !dbg !11
  %v.85 = zext i32 %v.84 to i64, !dbg !11
  %v.86 = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %d, i16 0, i64 %v.85, i32 822243328), !dbg !11
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.68, ptr addrspace(8) %v.86, i32 %v.83, i32 0, i32 0), !dbg !11
  %v.87 = shl i32 %v.80, 3, !dbg !11
  call void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32> %v.72, ptr addrspace(8) %v.86, i32 %v.83, i32 %v.87, i32 0), !dbg !11
  ret void
}

declare <4 x i32> @llvm.amdgcn.raw.ptr.buffer.load.v4i32(ptr addrspace(8), i32, i32, i32)
declare <8 x i32> @llvm.amdgcn.wmma.i32.16x16x16.iu8.v8i32.v2i32(i1 immarg, <2 x i32>, i1 immarg, <2 x i32>, <8 x i32>, i1 immarg)
declare i32 @llvm.amdgcn.workitem.id.x()
declare ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1), i16, i64, i32)
declare void @llvm.amdgcn.raw.ptr.buffer.store.v4i32(<4 x i32>, ptr addrspace(8), i32, i32, i32)
declare void @llvm.amdgcn.s.barrier()
declare void @llvm.amdgcn.s.wait.dscnt(i16)
declare void @llvm.amdgcn.sched.barrier(i32)

attributes #0 = { nounwind "amdgpu-flat-work-group-size"="32,32" "uniform-work-group-size"="true" "amdgpu-no-completion-action" "amdgpu-no-default-queue" "amdgpu-no-dispatch-id" "amdgpu-no-dispatch-ptr" "amdgpu-no-flat-scratch-init" "amdgpu-no-heap-ptr" "amdgpu-no-hostcall-ptr" "amdgpu-no-implicitarg-ptr" "amdgpu-no-lds-kernel-id" "amdgpu-no-multigrid-sync-arg" "amdgpu-no-queue-ptr" "amdgpu-no-workitem-id-y" "amdgpu-no-workitem-id-z" }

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
