/* The reset handler and vector table for link.ld. AVRs use avr-libc's startup code. */
#include <stdint.h>

extern uint32_t data_load_start[], data_start[], data_end[], bss_end[], stack_top[];

#define CPACR (*(volatile uint32_t *)0xe000ed88)
#define FPU_FULL_ACCESS (UINT32_C(0xf) << 20)

int main(void);

void reset(void)
{
#ifdef __ARM_FP
    /* The compiler may use FPU registers even for integers, and the FPU is disabled at reset. */
    CPACR |= FPU_FULL_ACCESS;
    __asm__ volatile("dsb\n isb" ::: "memory");
#endif
    /* Copy .data from flash, and zero .bss, which follows it. */
    const uint32_t *source = data_load_start;
    for (uint32_t *word = data_start; word < bss_end; word++) {
        *word = word < data_end ? *source++ : 0;
    }
    main();
}

#ifdef __riscv
/* Execution starts at the first address. A port's own code in .vectors takes precedence. */
__asm__(".pushsection .entry, \"ax\"\n la sp, stack_top\n tail reset\n .popsection");
#endif

#ifdef __arm__
static void handle_fault(void)
{
    for (;;) {}
}

#if __ARM_ARCH >= 7
#define V7_FAULT_HANDLER handle_fault
#else
#define V7_FAULT_HANDLER 0
#endif

/* No interrupt is enabled, so the table ends with the fault handlers. A micro:bit v2 checks the
 * last three, which a Cortex-M0 lacks, to reject an image that was built for a v1.
 */
__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *initial_stack_pointer;
    void (*handlers[6])(void);
} vectors = {
    stack_top,
    {reset, handle_fault, handle_fault, V7_FAULT_HANDLER, V7_FAULT_HANDLER, V7_FAULT_HANDLER},
};
#endif
