; atom for sm_90
target triple = "nvptx64-nvidia-cuda"

@__lds = external addrspace(3) global [0 x i8], align 1024

define ptx_kernel void @atom(ptr addrspace(1) %a, i32 %a_size0, i32 %a_size1, i64 %a_stride0, i64 %a_stride1, ptr addrspace(1) %b, i32 %b_size0, i32 %b_size1, i64 %b_stride0, i64 %b_stride1, ptr addrspace(1) %d, i32 %d_size0, i32 %d_size1, i64 %d_stride0, i64 %d_stride1, ptr byval([128 x i8]) align 64 "nvvm.grid_constant" %a_data_map, ptr byval([128 x i8]) align 64 "nvvm.grid_constant" %b_data_map, ptr byval([128 x i8]) align 64 "nvvm.grid_constant" %d_data_map) #0 !dbg !4 {
entry.0:
  %v.1 = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %v.2 = icmp eq i32 %v.1, 31, !dbg !6
  br i1 %v.2, label %then.3, label %after.3, !dbg !6
then.3:
  call void asm sideeffect "prefetch.tensormap [$0];", "l,~{memory}"(ptr %a_data_map) nounwind convergent, !dbg !6
  call void asm sideeffect "prefetch.tensormap [$0];", "l,~{memory}"(ptr %b_data_map) nounwind convergent, !dbg !6
  call void asm sideeffect "prefetch.tensormap [$0];", "l,~{memory}"(ptr %d_data_map) nounwind convergent, !dbg !6
  br label %after.3
after.3:
  %v.4 = call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 -1, i32 %v.1, i32 0, i32 31)
  %v.5 = ptrtoint ptr addrspace(3) @__lds to i32, !dbg !7
  %v.6 = add i32 %v.5, 768, !dbg !7
  %v.7 = icmp eq i32 %v.1, 0, !dbg !7
  br i1 %v.7, label %then.8, label %after.8, !dbg !7
then.8:
  call void asm sideeffect "mbarrier.init.shared::cta.b64 [$0], $1;", "r,r,~{memory}"(i32 %v.6, i32 2) nounwind convergent, !dbg !7
  br label %after.8
after.8:
  call void asm sideeffect "fence.proxy.async.shared::cta;", "~{memory}"() nounwind convergent, !dbg !7
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0), !dbg !7
  br i1 %v.7, label %then.9, label %after.9, !dbg !7
then.9:
  call void asm sideeffect "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r,~{memory}"(i32 %v.6, i32 512) nounwind convergent, !dbg !7
  call void asm sideeffect "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes [$0], [$1, {$2, $3}], [$4];", "r,l,r,r,r,~{memory}"(i32 %v.5, ptr %a_data_map, i32 0, i32 0, i32 %v.6) nounwind convergent, !dbg !7
  br label %after.9
after.9:
  br i1 %v.7, label %then.10, label %after.10, !dbg !8
then.10:
  call void asm sideeffect "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r,~{memory}"(i32 %v.6, i32 256) nounwind convergent, !dbg !8
  %v.11 = add i32 %v.5, 512, !dbg !8
  call void asm sideeffect "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes [$0], [$1, {$2, $3}], [$4];", "r,l,r,r,r,~{memory}"(i32 %v.11, ptr %b_data_map, i32 0, i32 0, i32 %v.6) nounwind convergent, !dbg !8
  br label %after.10
after.10:
  call void asm sideeffect "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1; @!p bra again; }", "r,r,~{memory}"(i32 %v.6, i32 0) nounwind convergent, !dbg !7
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0), !dbg !7
  %v.12 = and i32 %v.1, 31, !dbg !7
  %v.13 = shl i32 %v.12, 3, !dbg !7
  %v.14 = lshr i32 %v.1, 4, !dbg !7
  %v.15 = and i32 %v.14, 1, !dbg !7
  %v.16 = shl i32 %v.15, 4, !dbg !7
  %v.17 = xor i32 %v.13, %v.16, !dbg !7
  %v.18 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.17, !dbg !7
  %v.19 = load <2 x i32>, ptr addrspace(3) %v.18, align 8, !dbg !7
  %v.20 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.17, !dbg !7
  %v.21 = getelementptr i8, ptr addrspace(3) %v.20, i32 256, !dbg !7
  %v.22 = load <2 x i32>, ptr addrspace(3) %v.21, align 8, !dbg !7
  %v.23 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.17, !dbg !8
  %v.24 = getelementptr i8, ptr addrspace(3) %v.23, i32 512, !dbg !8
  %v.25 = load <2 x i32>, ptr addrspace(3) %v.24, align 8, !dbg !8
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0), !dbg !7
  br i1 %v.7, label %then.26, label %after.26, !dbg !7
then.26:
  call void asm sideeffect "mbarrier.inval.shared::cta.b64 [$0];", "r,~{memory}"(i32 %v.6) nounwind convergent, !dbg !7
  br label %after.26
after.26:
  %v.27 = extractelement <2 x i32> %v.19, i32 0, !dbg !9
  %v.28 = extractelement <2 x i32> %v.22, i32 0, !dbg !9
  %v.29 = extractelement <2 x i32> %v.19, i32 1, !dbg !9
  %v.30 = extractelement <2 x i32> %v.22, i32 1, !dbg !9
  %v.31 = insertelement <4 x i32> poison, i32 %v.27, i32 0, !dbg !9
  %v.32 = insertelement <4 x i32> %v.31, i32 %v.28, i32 1, !dbg !9
  %v.33 = insertelement <4 x i32> %v.32, i32 %v.29, i32 2, !dbg !9
  %v.34 = insertelement <4 x i32> %v.33, i32 %v.30, i32 3, !dbg !9
  %v.35 = extractelement <4 x i32> %v.34, i32 0, !dbg !9
  %v.36 = extractelement <4 x i32> %v.34, i32 1, !dbg !9
  %v.37 = extractelement <4 x i32> %v.34, i32 2, !dbg !9
  %v.38 = extractelement <4 x i32> %v.34, i32 3, !dbg !9
  %v.39 = extractelement <2 x i32> %v.25, i32 0, !dbg !9
  %v.40 = extractelement <2 x i32> %v.25, i32 1, !dbg !9
  %v.41 = call {float, float, float, float} asm "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {$0, $1, $2, $3}, {$8, $9, $10, $11}, {$12, $13}, {$0, $1, $2, $3};", "=f,=f,=f,=f,0,1,2,3,r,r,r,r,r,r"(float 0x0000000000000000, float 0x0000000000000000, float 0x0000000000000000, float 0x0000000000000000, i32 %v.35, i32 %v.36, i32 %v.37, i32 %v.38, i32 %v.39, i32 %v.40) nounwind convergent memory(none), !dbg !9
  %v.42 = extractvalue {float, float, float, float} %v.41, 0, !dbg !9
  %v.43 = extractvalue {float, float, float, float} %v.41, 1, !dbg !9
  %v.44 = extractvalue {float, float, float, float} %v.41, 2, !dbg !9
  %v.45 = extractvalue {float, float, float, float} %v.41, 3, !dbg !9
  %v.46 = insertelement <4 x float> poison, float %v.42, i32 0, !dbg !9
  %v.47 = insertelement <4 x float> %v.46, float %v.43, i32 1, !dbg !9
  %v.48 = insertelement <4 x float> %v.47, float %v.44, i32 2, !dbg !9
  %v.49 = insertelement <4 x float> %v.48, float %v.45, i32 3, !dbg !9
  %v.50 = icmp ult i32 0, %d_size0, !dbg !6
  %v.51 = icmp ult i32 0, %d_size1, !dbg !6
  %v.52 = and i1 %v.50, %v.51, !dbg !6
  call void asm sideeffect "cp.async.bulk.wait_group.read 0;", "~{memory}"() nounwind convergent, !dbg !6
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0), !dbg !6
  %v.53 = lshr i32 %v.4, 5, !dbg !6
  %v.54 = shl i32 %v.53, 9, !dbg !6
  %v.55 = shufflevector <4 x float> %v.49, <4 x float> poison, <2 x i32> <i32 0, i32 1>, !dbg !6
  %v.56 = add i32 %v.17, %v.54, !dbg !6
  %v.57 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.56, !dbg !6
  %v.58 = bitcast <2 x float> %v.55 to <2 x i32>, !dbg !6
  store <2 x i32> %v.58, ptr addrspace(3) %v.57, align 8, !dbg !6
  %v.59 = shufflevector <4 x float> %v.49, <4 x float> poison, <2 x i32> <i32 2, i32 3>, !dbg !6
  %v.60 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.56, !dbg !6
  %v.61 = getelementptr i8, ptr addrspace(3) %v.60, i32 256, !dbg !6
  %v.62 = bitcast <2 x float> %v.59 to <2 x i32>, !dbg !6
  store <2 x i32> %v.62, ptr addrspace(3) %v.61, align 8, !dbg !6
  call void asm sideeffect "fence.proxy.async.shared::cta;", "~{memory}"() nounwind convergent, !dbg !6
  call void @llvm.nvvm.bar.warp.sync(i32 -1), !dbg !6
  %v.63 = icmp eq i32 %v.12, 0, !dbg !6
  %v.64 = add i32 %v.5, %v.54, !dbg !6
  %v.65 = and i1 %v.52, %v.63, !dbg !6
  br i1 %v.65, label %then.66, label %after.66, !dbg !6
then.66:
  call void asm sideeffect "cp.async.bulk.tensor.2d.global.shared::cta.tile.bulk_group [$1, {$2, $3}], [$0];", "r,l,r,r,~{memory}"(i32 %v.64, ptr %d_data_map, i32 0, i32 0) nounwind convergent, !dbg !6
  br label %after.66
after.66:
  call void asm sideeffect "cp.async.bulk.commit_group;", "~{memory}"() nounwind convergent, !dbg !6
  call void asm sideeffect "cp.async.bulk.wait_group.read 0;", "~{memory}"() nounwind convergent, !dbg !6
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
!6 = !DILocation(line: 10, column: 5, scope: !4)
!7 = !DILocation(line: 8, column: 9, scope: !4)
!8 = !DILocation(line: 9, column: 9, scope: !4)
!9 = !DILocation(line: 10, column: 25, scope: !4)
