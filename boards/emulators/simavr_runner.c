/* An AVR emulator on libsimavr. simavr.py compiles and runs this program.
 *
 *   runner CPU HZ FLASH.bin serial BOOTLOADER FAST [EEPROM.bin [WRITE MASK]...]
 *       connects UART0 to stdin and stdout
 *   runner CPU HZ FLASH.bin trace FUNCTION BUFFER N
 *       calls a function on each N bytes of stdin
 *
 * Addresses are in bytes. A BOOTLOADER of 0 means none. If FAST is 1, the baud rate is
 * ignored and bytes arrive as the firmware reads them, which is safe only if it polls the UART.
 * EEPROM.bin holds the EEPROM's contents. The power is cut at each WRITE, an ascending count of
 * the EEPROM writes since the start, and the bits of MASK are then inverted in the written byte.
 */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <simavr/avr_eeprom.h>
#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>

static avr_t *avr;
static FILE *output;
static int uart_full;
/* The cycle after which the device is considered idle. */
static avr_cycle_count_t busy_until;
/* The remaining WRITE and MASK arguments, which end in NULL. */
static char **power_cuts;
static int is_reset_pending;

static void exit_with_error(const char *message)
{
    fprintf(stderr, "%s\n", message);
    exit(1);
}

static void step_cpu(void)
{
    int state = avr_run(avr);
    if (state == cpu_Done || state == cpu_Crashed) exit_with_error("the emulated device crashed");
}

static void handle_uart_output(avr_irq_t *irq, uint32_t byte, void *unused)
{
    fputc((int)byte, output);
    if (byte == '\n') fflush(output);
    busy_until = avr->cycle + avr->frequency / 200;
}

static void handle_flow_control(avr_irq_t *irq, uint32_t value, void *full)
{
    uart_full = full != NULL && value;
}

static avr_io_t *find_peripheral(const char *kind)
{
    avr_io_t *io = avr->io_port;
    while (io && strcmp(io->kind, kind) != 0) io = io->next;
    if (!io) exit_with_error("the board's cpu lacks a required peripheral");
    return io;
}

/* Runs after libsimavr's own handler of the control register, which performs the write. */
static void count_eeprom_write(avr_t *cpu, avr_io_addr_t address, uint8_t value, void *peripheral)
{
    static long write_count;
    avr_eeprom_t *eeprom = peripheral;
    if (!(value >> eeprom->eepe.bit & 1) || !*power_cuts) return;
    if (++write_count < atol(power_cuts[0])) return;
    int index = cpu->data[eeprom->r_eearl] | (eeprom->r_eearh ? cpu->data[eeprom->r_eearh] << 8 : 0);
    eeprom->eeprom[index % eeprom->size] ^= (uint8_t)atoi(power_cuts[1]);
    power_cuts += 2;
    is_reset_pending = 1;
}

/* Map the file as the EEPROM, so that it is current whenever this process is killed. */
static void attach_eeprom(char **arguments)
{
    avr_eeprom_t *eeprom = (avr_eeprom_t *)find_peripheral("eeprom");
    int file = open(arguments[0], O_RDWR | O_CREAT | O_APPEND, 0666);
    if (file < 0) exit_with_error("cannot open the EEPROM file");
    for (off_t size = lseek(file, 0, SEEK_END); size < eeprom->size; size++) {
        if (write(file, "\xff", 1) != 1) exit_with_error("cannot extend the EEPROM file");
    }
    eeprom->eeprom = mmap(NULL, eeprom->size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (eeprom->eeprom == MAP_FAILED) exit_with_error("cannot map the EEPROM file");
    power_cuts = arguments + 1;
    avr_register_io_write(avr, eeprom->r_eecr, count_eeprom_write, eeprom);
}

static void cut_power(void)
{
    avr_reset(avr);
    memset(avr->data + avr->ioend + 1, 0xa5, avr->ramend - avr->ioend);
    is_reset_pending = uart_full = 0;
}

static void serve_uart(avr_flashaddr_t bootloader, int ignore_baud_rate)
{
    if (bootloader) {
        avr->pc = avr->reset_pc = bootloader;
        /* A bootloader accepts commands only after an external reset. */
        avr_regbit_set(avr, avr->reset_flags.extrf);
    }
    uint32_t flags = 0;
    avr_ioctl(avr, AVR_IOCTL_UART_SET_FLAGS('0'), &flags);
    avr_irq_t *uart = avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), 0);
    avr_irq_register_notify(uart + UART_IRQ_OUTPUT, handle_uart_output, NULL);
    avr_irq_register_notify(uart + UART_IRQ_OUT_XON, handle_flow_control, NULL);
    avr_irq_register_notify(uart + UART_IRQ_OUT_XOFF, handle_flow_control, &uart_full);

    avr_io_t *io = avr->io_port;
    while (io->irq != uart) io = io->next;

    uint8_t input[256];
    ssize_t input_count = 0, input_index = 0;
    for (;;) {
        for (avr_cycle_count_t end = avr->cycle + 4000; avr->cycle < end;) {
            step_cpu();
            if (is_reset_pending) cut_power();
        }
        if (ignore_baud_rate) ((avr_uart_t *)io)->cycles_per_byte = 16;
        int idle = avr->cycle > busy_until;
        if (idle) fflush(output);
        /* An idle device blocks for 1 ms per iteration, to save host CPU time. */
        struct pollfd stdin_poll = {0, POLLIN, 0};
        if (input_index == input_count && poll(&stdin_poll, 1, idle) > 0) {
            input_index = 0;
            input_count = read(0, input, sizeof input);
            if (input_count <= 0) return;
        }
        while (input_index < input_count && !uart_full) {
            avr_raise_irq(uart + UART_IRQ_INPUT, input[input_index++]);
            busy_until = avr->cycle + 5 * (avr_cycle_count_t)avr->frequency;
        }
    }
}

static int read_stack_pointer(void)
{
    return avr->data[R_SPL] | avr->data[R_SPH] << 8;
}

static void trace_calls(avr_flashaddr_t function, int buffer, size_t size)
{
    int peak_stack = 0;
    for (;;) {
        while (avr->pc != function) step_cpu();
        if (fread(avr->data + buffer, 1, size, stdin) != size) return;
        int stack_base = read_stack_pointer() + avr->address_size, return_address = 0;
        for (int i = avr->address_size - 1; i >= 0; i--) {
            return_address = return_address << 8 | avr->data[stack_base - i];
        }
        avr_cycle_count_t start = avr->cycle;
        while (avr->pc != 2 * (avr_flashaddr_t)return_address) {
            /* Between the writes of its high and low bytes, the stack pointer is invalid. */
            static int sp_update_pending;
            int opcode = avr->flash[avr->pc] | avr->flash[avr->pc + 1] << 8;
            int stack_size = stack_base - read_stack_pointer();
            if (!sp_update_pending && stack_size > peak_stack) peak_stack = stack_size;
            if ((opcode & 0xfe0f) == 0xbe0e) sp_update_pending = 1;
            if ((opcode & 0xfe0f) == 0xbe0d) sp_update_pending = 0;
            step_cpu();
            if (avr->cycle - start > 1000000000) exit_with_error("the emulated device hangs");
        }
        int16_t return_value = (int16_t)(avr->data[24] | avr->data[25] << 8);
        unsigned long cycles = (unsigned long)(avr->cycle - start);
        fprintf(output, "%d %lu %d\n", return_value, cycles, peak_stack);
    }
}

int main(int argc, char **argv)
{
    /* libsimavr logs to stdout. Redirect that to stderr, apart from the device's output. */
    output = fdopen(dup(1), "w");
    dup2(2, 1);
    avr = avr_make_mcu_by_name(argv[1]);
    if (!avr) exit_with_error("the board's cpu is not supported by simavr");
    avr_init(avr);
    avr->frequency = (uint32_t)atol(argv[2]);
    FILE *image = fopen(argv[3], "rb");
    if (!image || !fread(avr->flash, 1, avr->flashend + 1, image)) {
        exit_with_error("cannot read the image");
    }
    avr->codeend = avr->flashend;

    if (strcmp(argv[4], "serial") == 0) {
        if (argc > 7) attach_eeprom(argv + 7);
        serve_uart((avr_flashaddr_t)atol(argv[5]), atoi(argv[6]));
    } else {
        trace_calls((avr_flashaddr_t)atol(argv[5]), atoi(argv[6]), (size_t)atol(argv[7]));
    }
    return 0;
}
