from ensemblegpu.backends import cpu


def compile_kernel(kernel):
    return cpu.open(cpu.devices()[0]).compile(kernel)
