; atom for sm_90
target triple = "nvptx64-nvidia-cuda"

@__lds = external addrspace(3) global [0 x i8], align 1024

define ptx_kernel void @atom(ptr addrspace(1) %a, i32 %a_size0, i32 %a_size1, i64 %a_stride0, i64 %a_stride1, ptr addrspace(1) %b, i32 %b_size0, i32 %b_size1, i64 %b_stride0, i64 %b_stride1, ptr addrspace(1) %d, i32 %d_size0, i32 %d_size1, i64 %d_stride0, i64 %d_stride1, ptr byval([128 x i8]) align 64 "nvvm.grid_constant" %a_data_map, ptr byval([128 x i8]) align 64 "nvvm.grid_constant" %b_data_map, ptr byval([128 x i8]) align 64 "nvvm.grid_constant" %d_data_map) #0 !dbg !4 {
entry.0:
  %v.1 = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %v.2 = call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 -1, i32 %v.1, i32 0, i32 31)
  %v.3 = ptrtoint ptr addrspace(3) @__lds to i32, !dbg !6
  %v.4 = add i32 %v.3, 768, !dbg !6
  %v.5 = icmp eq i32 %v.1, 0, !dbg !6
  br i1 %v.5, label %then.6, label %after.6, !dbg !6
then.6:
  call void asm sideeffect "mbarrier.init.shared::cta.b64 [$0], $1;", "r,r,~{memory}"(i32 %v.4, i32 2) nounwind convergent, !dbg !6
  br label %after.6
after.6:
  call void asm sideeffect "fence.proxy.async.shared::cta;", "~{memory}"() nounwind convergent, !dbg !6
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0), !dbg !6
  br i1 %v.5, label %then.7, label %after.7, !dbg !6
then.7:
  call void asm sideeffect "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r,~{memory}"(i32 %v.4, i32 512) nounwind convergent, !dbg !6
  call void asm sideeffect "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes [$0], [$1, {$2, $3}], [$4];", "r,l,r,r,r,~{memory}"(i32 %v.3, ptr %a_data_map, i32 0, i32 0, i32 %v.4) nounwind convergent, !dbg !6
  br label %after.7
after.7:
  br i1 %v.5, label %then.8, label %after.8, !dbg !7
then.8:
  call void asm sideeffect "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r,~{memory}"(i32 %v.4, i32 256) nounwind convergent, !dbg !7
  %v.9 = add i32 %v.3, 512, !dbg !7
  call void asm sideeffect "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes [$0], [$1, {$2, $3}], [$4];", "r,l,r,r,r,~{memory}"(i32 %v.9, ptr %b_data_map, i32 0, i32 0, i32 %v.4) nounwind convergent, !dbg !7
  br label %after.8
after.8:
  call void asm sideeffect "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1; @!p bra again; }", "r,r,~{memory}"(i32 %v.4, i32 0) nounwind convergent, !dbg !6
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0), !dbg !6
  %v.10 = and i32 %v.1, 31, !dbg !6
  %v.11 = shl i32 %v.10, 3, !dbg !6
  %v.12 = lshr i32 %v.1, 4, !dbg !6
  %v.13 = and i32 %v.12, 1, !dbg !6
  %v.14 = shl i32 %v.13, 4, !dbg !6
  %v.15 = xor i32 %v.11, %v.14, !dbg !6
  %v.16 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.15, !dbg !6
  %v.17 = load <2 x i32>, ptr addrspace(3) %v.16, align 8, !dbg !6
  %v.18 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.15, !dbg !6
  %v.19 = getelementptr i8, ptr addrspace(3) %v.18, i32 256, !dbg !6
  %v.20 = load <2 x i32>, ptr addrspace(3) %v.19, align 8, !dbg !6
  %v.21 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.15, !dbg !7
  %v.22 = getelementptr i8, ptr addrspace(3) %v.21, i32 512, !dbg !7
  %v.23 = load <2 x i32>, ptr addrspace(3) %v.22, align 8, !dbg !7
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0), !dbg !6
  br i1 %v.5, label %then.24, label %after.24, !dbg !6
then.24:
  call void asm sideeffect "mbarrier.inval.shared::cta.b64 [$0];", "r,~{memory}"(i32 %v.4) nounwind convergent, !dbg !6
  br label %after.24
after.24:
  %v.25 = extractelement <2 x i32> %v.17, i32 0, !dbg !8
  %v.26 = extractelement <2 x i32> %v.20, i32 0, !dbg !8
  %v.27 = extractelement <2 x i32> %v.17, i32 1, !dbg !8
  %v.28 = extractelement <2 x i32> %v.20, i32 1, !dbg !8
  %v.29 = insertelement <4 x i32> poison, i32 %v.25, i32 0, !dbg !8
  %v.30 = insertelement <4 x i32> %v.29, i32 %v.26, i32 1, !dbg !8
  %v.31 = insertelement <4 x i32> %v.30, i32 %v.27, i32 2, !dbg !8
  %v.32 = insertelement <4 x i32> %v.31, i32 %v.28, i32 3, !dbg !8
  %v.33 = extractelement <4 x i32> %v.32, i32 0, !dbg !8
  %v.34 = extractelement <4 x i32> %v.32, i32 1, !dbg !8
  %v.35 = extractelement <4 x i32> %v.32, i32 2, !dbg !8
  %v.36 = extractelement <4 x i32> %v.32, i32 3, !dbg !8
  %v.37 = extractelement <2 x i32> %v.23, i32 0, !dbg !8
  %v.38 = extractelement <2 x i32> %v.23, i32 1, !dbg !8
  %v.39 = call {float, float, float, float} asm "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {$0, $1, $2, $3}, {$8, $9, $10, $11}, {$12, $13}, {$0, $1, $2, $3};", "=f,=f,=f,=f,0,1,2,3,r,r,r,r,r,r"(float 0x0000000000000000, float 0x0000000000000000, float 0x0000000000000000, float 0x0000000000000000, i32 %v.33, i32 %v.34, i32 %v.35, i32 %v.36, i32 %v.37, i32 %v.38) nounwind convergent memory(none), !dbg !8
  %v.40 = extractvalue {float, float, float, float} %v.39, 0, !dbg !8
  %v.41 = extractvalue {float, float, float, float} %v.39, 1, !dbg !8
  %v.42 = extractvalue {float, float, float, float} %v.39, 2, !dbg !8
  %v.43 = extractvalue {float, float, float, float} %v.39, 3, !dbg !8
  %v.44 = insertelement <4 x float> poison, float %v.40, i32 0, !dbg !8
  %v.45 = insertelement <4 x float> %v.44, float %v.41, i32 1, !dbg !8
  %v.46 = insertelement <4 x float> %v.45, float %v.42, i32 2, !dbg !8
  %v.47 = insertelement <4 x float> %v.46, float %v.43, i32 3, !dbg !8
  %v.48 = icmp ult i32 0, %d_size0, !dbg !9
  %v.49 = icmp ult i32 0, %d_size1, !dbg !9
  %v.50 = and i1 %v.48, %v.49, !dbg !9
  call void asm sideeffect "cp.async.bulk.wait_group.read 0;", "~{memory}"() nounwind convergent, !dbg !9
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0), !dbg !9
  %v.51 = lshr i32 %v.2, 5, !dbg !9
  %v.52 = shl i32 %v.51, 9, !dbg !9
  %v.53 = shufflevector <4 x float> %v.47, <4 x float> poison, <2 x i32> <i32 0, i32 1>, !dbg !9
  %v.54 = add i32 %v.15, %v.52, !dbg !9
  %v.55 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.54, !dbg !9
  %v.56 = bitcast <2 x float> %v.53 to <2 x i32>, !dbg !9
  store <2 x i32> %v.56, ptr addrspace(3) %v.55, align 8, !dbg !9
  %v.57 = shufflevector <4 x float> %v.47, <4 x float> poison, <2 x i32> <i32 2, i32 3>, !dbg !9
  %v.58 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.54, !dbg !9
  %v.59 = getelementptr i8, ptr addrspace(3) %v.58, i32 256, !dbg !9
  %v.60 = bitcast <2 x float> %v.57 to <2 x i32>, !dbg !9
  store <2 x i32> %v.60, ptr addrspace(3) %v.59, align 8, !dbg !9
  call void asm sideeffect "fence.proxy.async.shared::cta;", "~{memory}"() nounwind convergent, !dbg !9
  call void @llvm.nvvm.bar.warp.sync(i32 -1), !dbg !9
  %v.61 = icmp eq i32 %v.10, 0, !dbg !9
  %v.62 = add i32 %v.3, %v.52, !dbg !9
  %v.63 = and i1 %v.50, %v.61, !dbg !9
  br i1 %v.63, label %then.64, label %after.64, !dbg !9
then.64:
  call void asm sideeffect "cp.async.bulk.tensor.2d.global.shared::cta.tile.bulk_group [$1, {$2, $3}], [$0];", "r,l,r,r,~{memory}"(i32 %v.62, ptr %d_data_map, i32 0, i32 0) nounwind convergent, !dbg !9
  br label %after.64
after.64:
  call void asm sideeffect "cp.async.bulk.commit_group;", "~{memory}"() nounwind convergent, !dbg !9
  call void asm sideeffect "cp.async.bulk.wait_group.read 0;", "~{memory}"() nounwind convergent, !dbg !9
  ret void
}

declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare i32 @llvm.nvvm.shfl.sync.idx.i32(i32, i32, i32, i32)
declare void @llvm.nvvm.bar.warp.sync(i32)
declare void @llvm.nvvm.barrier.cta.sync.aligned.all(i32)

attributes #0 = { nounwind "nvvm.maxntid"="32" "nvvm.minctasm"="1" }

!llvm.dbg.cu = !{!1}
!llvm.module.flags = !{!5}
!0 = !DIFile(filename: "sources.py", directory: "")
!1 = distinct !DICompileUnit(language: DW_LANG_C, file: !0, emissionKind: NoDebug)
!2 = !{}
!3 = !DISubroutineType(types: !2)
!4 = distinct !DISubprogram(name: "atom", file: !0, type: !3, spFlags: DISPFlagDefinition, unit: !1)
!5 = !{i32 2, !"Debug Info Version", i32 3}
!6 = !DILocation(line: 8, column: 9, scope: !4)
!7 = !DILocation(line: 9, column: 9, scope: !4)
!8 = !DILocation(line: 10, column: 25, scope: !4)
!9 = !DILocation(line: 10, column: 5, scope: !4)
