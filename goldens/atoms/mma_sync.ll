; atom for sm_90
target triple = "nvptx64-nvidia-cuda"

@__lds = external addrspace(3) global [0 x i8], align 1024

define ptx_kernel void @atom(ptr addrspace(1) %a, i32 %a_size0, i32 %a_size1, i64 %a_stride0, i64 %a_stride1, ptr addrspace(1) %b, i32 %b_size0, i32 %b_size1, i64 %b_stride0, i64 %b_stride1, ptr addrspace(1) %d, i32 %d_size0, i32 %d_size1, i64 %d_stride0, i64 %d_stride1, ptr byval([128 x i8]) align 64 "nvvm.grid_constant" %a_data_map, ptr byval([128 x i8]) align 64 "nvvm.grid_constant" %b_data_map) #0 !dbg !4 {
entry.0:
  %v.1 = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %v.2 = ptrtoint ptr addrspace(3) @__lds to i32, !dbg !6
  %v.3 = add i32 %v.2, 768, !dbg !6
  %v.4 = icmp eq i32 %v.1, 0, !dbg !6
  br i1 %v.4, label %then.5, label %after.5, !dbg !6
then.5:
  call void asm sideeffect "mbarrier.init.shared::cta.b64 [$0], $1;", "r,r,~{memory}"(i32 %v.3, i32 2) nounwind convergent, !dbg !6
  br label %after.5
after.5:
  call void asm sideeffect "fence.proxy.async.shared::cta;", "~{memory}"() nounwind convergent, !dbg !6
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0), !dbg !6
  br i1 %v.4, label %then.6, label %after.6, !dbg !6
then.6:
  call void asm sideeffect "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r,~{memory}"(i32 %v.3, i32 512) nounwind convergent, !dbg !6
  call void asm sideeffect "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes [$0], [$1, {$2, $3}], [$4];", "r,l,r,r,r,~{memory}"(i32 %v.2, ptr %a_data_map, i32 0, i32 0, i32 %v.3) nounwind convergent, !dbg !6
  br label %after.6
after.6:
  br i1 %v.4, label %then.7, label %after.7, !dbg !7
then.7:
  call void asm sideeffect "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r,~{memory}"(i32 %v.3, i32 256) nounwind convergent, !dbg !7
  %v.8 = add i32 %v.2, 512, !dbg !7
  call void asm sideeffect "cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes [$0], [$1, {$2, $3}], [$4];", "r,l,r,r,r,~{memory}"(i32 %v.8, ptr %b_data_map, i32 0, i32 0, i32 %v.3) nounwind convergent, !dbg !7
  br label %after.7
after.7:
  call void asm sideeffect "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1; @!p bra again; }", "r,r,~{memory}"(i32 %v.3, i32 0) nounwind convergent, !dbg !6
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0), !dbg !6
  %v.9 = and i32 %v.1, 31, !dbg !6
  %v.10 = shl i32 %v.9, 3, !dbg !6
  %v.11 = lshr i32 %v.1, 4, !dbg !6
  %v.12 = and i32 %v.11, 1, !dbg !6
  %v.13 = shl i32 %v.12, 4, !dbg !6
  %v.14 = xor i32 %v.10, %v.13, !dbg !6
  %v.15 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.14, !dbg !6
  %v.16 = load <2 x i32>, ptr addrspace(3) %v.15, align 8, !dbg !6
  %v.17 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.14, !dbg !6
  %v.18 = getelementptr i8, ptr addrspace(3) %v.17, i32 256, !dbg !6
  %v.19 = load <2 x i32>, ptr addrspace(3) %v.18, align 8, !dbg !6
  %v.20 = getelementptr i8, ptr addrspace(3) @__lds, i32 %v.14, !dbg !7
  %v.21 = getelementptr i8, ptr addrspace(3) %v.20, i32 512, !dbg !7
  %v.22 = load <2 x i32>, ptr addrspace(3) %v.21, align 8, !dbg !7
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0), !dbg !6
  br i1 %v.4, label %then.23, label %after.23, !dbg !6
then.23:
  call void asm sideeffect "mbarrier.inval.shared::cta.b64 [$0];", "r,~{memory}"(i32 %v.3) nounwind convergent, !dbg !6
  br label %after.23
after.23:
  %v.24 = extractelement <2 x i32> %v.16, i32 0, !dbg !8
  %v.25 = extractelement <2 x i32> %v.19, i32 0, !dbg !8
  %v.26 = extractelement <2 x i32> %v.16, i32 1, !dbg !8
  %v.27 = extractelement <2 x i32> %v.19, i32 1, !dbg !8
  %v.28 = insertelement <4 x i32> poison, i32 %v.24, i32 0, !dbg !8
  %v.29 = insertelement <4 x i32> %v.28, i32 %v.25, i32 1, !dbg !8
  %v.30 = insertelement <4 x i32> %v.29, i32 %v.26, i32 2, !dbg !8
  %v.31 = insertelement <4 x i32> %v.30, i32 %v.27, i32 3, !dbg !8
  %v.32 = extractelement <4 x i32> %v.31, i32 0, !dbg !8
  %v.33 = extractelement <4 x i32> %v.31, i32 1, !dbg !8
  %v.34 = extractelement <4 x i32> %v.31, i32 2, !dbg !8
  %v.35 = extractelement <4 x i32> %v.31, i32 3, !dbg !8
  %v.36 = extractelement <2 x i32> %v.22, i32 0, !dbg !8
  %v.37 = extractelement <2 x i32> %v.22, i32 1, !dbg !8
  %v.38 = call {float, float, float, float} asm "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {$0, $1, $2, $3}, {$8, $9, $10, $11}, {$12, $13}, {$0, $1, $2, $3};", "=f,=f,=f,=f,0,1,2,3,r,r,r,r,r,r"(float 0x0000000000000000, float 0x0000000000000000, float 0x0000000000000000, float 0x0000000000000000, i32 %v.32, i32 %v.33, i32 %v.34, i32 %v.35, i32 %v.36, i32 %v.37) nounwind convergent memory(none), !dbg !8
  %v.39 = extractvalue {float, float, float, float} %v.38, 0, !dbg !8
  %v.40 = extractvalue {float, float, float, float} %v.38, 1, !dbg !8
  %v.41 = extractvalue {float, float, float, float} %v.38, 2, !dbg !8
  %v.42 = extractvalue {float, float, float, float} %v.38, 3, !dbg !8
  %v.43 = insertelement <4 x float> poison, float %v.39, i32 0, !dbg !8
  %v.44 = insertelement <4 x float> %v.43, float %v.40, i32 1, !dbg !8
  %v.45 = insertelement <4 x float> %v.44, float %v.41, i32 2, !dbg !8
  %v.46 = insertelement <4 x float> %v.45, float %v.42, i32 3, !dbg !8
  %v.47 = shufflevector <4 x float> %v.46, <4 x float> poison, <2 x i32> <i32 0, i32 1>, !dbg !9
  %v.48 = shufflevector <4 x float> %v.46, <4 x float> poison, <2 x i32> <i32 2, i32 3>, !dbg !9
  %v.49 = bitcast <2 x float> %v.47 to <2 x i32>, !dbg !9
  %v.50 = icmp ult i32 0, %d_size0, !dbg !9
  %v.51 = icmp ult i32 0, %d_size1, !dbg !9
  %v.52 = and i1 %v.50, %v.51, !dbg !9
  %v.53 = lshr i32 %v.1, 2, !dbg !9
  %v.54 = and i32 %v.53, 7, !dbg !9
  %v.55 = and i32 %v.1, 3, !dbg !9
  %v.56 = shl i32 %v.55, 1, !dbg !9
  br i1 %v.52, label %then.57, label %after.57, !dbg !9
then.57:
  %v.58 = zext i32 %v.54 to i64, !dbg !9
  %v.59 = mul i64 %v.58, %d_stride0, !dbg !9
  %v.60 = zext i32 %v.56 to i64, !dbg !9
  %v.61 = shl i64 %v.60, 2, !dbg !9
  %v.62 = add i64 %v.61, %v.59, !dbg !9
  %v.63 = getelementptr i8, ptr addrspace(1) %d, i64 %v.62, !dbg !9
  store <2 x i32> %v.49, ptr addrspace(1) %v.63, align 8, !dbg !9
  br label %after.57
after.57:
  %v.64 = bitcast <2 x float> %v.48 to <2 x i32>, !dbg !9
  br i1 %v.52, label %then.65, label %after.65, !dbg !9
then.65:
  %v.66 = add i32 %v.54, 8, !dbg !9
  %v.67 = zext i32 %v.66 to i64, !dbg !9
  %v.68 = mul i64 %v.67, %d_stride0, !dbg !9
  %v.69 = zext i32 %v.56 to i64, !dbg !9
  %v.70 = shl i64 %v.69, 2, !dbg !9
  %v.71 = add i64 %v.70, %v.68, !dbg !9
  %v.72 = getelementptr i8, ptr addrspace(1) %d, i64 %v.71, !dbg !9
  store <2 x i32> %v.64, ptr addrspace(1) %v.72, align 8, !dbg !9
  br label %after.65
after.65:
  ret void
}

declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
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
