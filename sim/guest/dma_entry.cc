// Where a DmaTrap arrives. It keeps every register that the instruction does not write, and the count of packets.
#include "sim/guest/threads.h"

namespace hexane::sim {

extern "C" void execute_dma(uint32_t instruction, uint32_t (&registers)[32]) {
  Thread::current().dma.execute(instruction, registers);
}

// The trap has pushed r31:30. The count is wound back by the packets, here and in the trap, that lie outside the two
// uses of c20, so that the jump to the trap stands for the instruction.
asm(R"(
  .text
  .global dma_entry
  .p2align 6
dma_entry:
  { r30 = r29; r29 = add(r29,#-128) }
  .irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28
  memw(r29+#4*\n) = r\n
  .endr
  .word 0x6a14c010  // r16 = c20
  { r16 = add(r16,#-66); r17 = r31; r18 = p3:0; r0 = add(r30,#8) }
  { r19 = usr; r3:2 = memd(r30+#0); memw(r29+#116) = r0 }
  { r21:20 = c1:0; memd(r29+#120) = r3:2 }
  { r23:22 = c3:2; r0 = memw(r31+#8); r1 = r29 }
  r25:24 = c7:6
  call execute_dma
  { c1:0 = r21:20; r3:2 = memd(r29+#120) }
  { c3:2 = r23:22; memd(r30+#0) = r3:2 }
  { c7:6 = r25:24; r31 = r17 }
  p3:0 = r18
  usr = r19
  .word 0x6230c014  // c20 = r16
  .irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28
  r\n = memw(r29+#4*\n)
  .endr
  jumpr r31
)");

}  // namespace hexane::sim
