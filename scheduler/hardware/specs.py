"""The table of GPUs' specifications.

The figures are model-compiled from secondary sources and were not checked on the cards. They only
seed estimates: a node's own readings and the Catalog override them. Idle power is modelled, since
vendors publish none.
"""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class GpuSpec:
    """One model of card. `idle_power_w` is modelled; tensor throughput is dense, not sparse."""

    name: str
    memory_gb: float
    tdp_w: float
    idle_power_w: float
    fp32_tflops: float
    fp16_tensor_tflops: float | None
    mem_bandwidth_gb_s: float
    boost_clock_mhz: float | None = None


# Each card with the other names that it goes by, NVML's first. A card that is added is named
# as `gpu_type_of` named it before, since sites have stored rows under that name.
CARDS: dict[GpuSpec, tuple[str, ...]] = {
    # Data centre. A K80 board shows as two GPUs, and this is one of them.
    GpuSpec("k80", 12, 150, 28, 4.37, None, 240, 875): (),
    GpuSpec("p4", 8, 75, 8, 5.5, None, 192, 1114): (),
    GpuSpec("p40", 24, 250, 15, 11.76, None, 346, 1531): (),
    GpuSpec("p100", 16, 250, 28, 9.3, None, 732, 1303): ("P100-PCIE-16GB", "p100-pcie"),
    GpuSpec("p100-sxm2-16gb", 16, 300, 32, 10.6, None, 732, 1480): (),
    GpuSpec("v100", 16, 250, 30, 14.1, 112, 900, 1380): ("V100-PCIE-16GB", "v100-pcie"),
    GpuSpec("v100-pcie-32gb", 32, 250, 30, 14.1, 112, 900, 1380): ("v100-32gb",),
    GpuSpec("v100-sxm2-16gb", 16, 300, 40, 15.7, 125, 900, 1530): ("v100-sxm2",),
    GpuSpec("v100-sxm2-32gb", 32, 300, 40, 15.7, 125, 900, 1530): (),
    GpuSpec("v100s-pcie-32gb", 32, 250, 30, 16.4, 130, 1130, 1597): (),
    GpuSpec("t4", 16, 70, 10, 8.1, 65, 320, 1590): (),
    GpuSpec("a10", 24, 150, 18, 31.2, 125, 600, 1695): (),
    GpuSpec("a10g", 24, 300, 25, 31.5, 70, 600, 1710): (),  # unconfirmed: tensor
    GpuSpec("a30", 24, 165, 28, 10.3, 165, 933, 1440): (),
    GpuSpec("a40", 48, 300, 30, 37.4, 149.7, 696, 1740): (),
    GpuSpec("a100-pcie-40gb", 40, 250, 35, 19.5, 312, 1555, 1410): (),
    GpuSpec("a100-pcie-80gb", 80, 300, 45, 19.5, 312, 1935, 1410): ("A100 80GB PCIe",),
    GpuSpec("a100-sxm4-40gb", 40, 400, 55, 19.5, 312, 1555, 1410): ("a100", "a100-40gb"),
    GpuSpec("a100-sxm4-80gb", 80, 400, 65, 19.5, 312, 2039, 1410): ("a100-80gb",),
    GpuSpec("a800-80gb-pcie", 80, 300, 45, 19.5, 312, 1935, 1410): (),  # unconfirmed: power
    GpuSpec("a800-sxm4-80gb", 80, 400, 60, 19.5, 312, 2039, 1410): ("a800",),
    GpuSpec("l4", 24, 72, 15, 30.3, 121, 300, 2040): (),
    GpuSpec("l20", 48, 350, 35, 59.4, 119.5, 864, 2520): (),  # unconfirmed: power
    GpuSpec("l40", 48, 300, 35, 90.5, 181, 864, 2490): (),
    GpuSpec("l40s", 48, 350, 35, 91.6, 362, 864, 2520): (),
    GpuSpec("h100-pcie", 80, 350, 50, 51.2, 756, 2039, 1755): (),
    GpuSpec("h100-sxm", 80, 700, 70, 67, 989, 3350, 1980): ("H100 80GB HBM3", "h100"),
    GpuSpec("h100-nvl", 94, 400, 60, 60, 835.5, 3900, 1785): (),
    GpuSpec("h800", 80, 700, 70, 67, 989, 3350, 1980): (),  # unconfirmed: FP32, clock
    GpuSpec("h800-pcie", 80, 350, 50, 51.2, 756, 2039, 1755): (),  # unconfirmed: tensor
    GpuSpec("h20", 96, 500, 73, 44, 148, 4022, 1980): ("h20-sxm",),  # unconfirmed: FP32, clock
    GpuSpec("h20-3e", 141, 500, 75, 44, 148, 4800, 1980): ("h20-3e-sxm",),  # likewise
    GpuSpec("h200", 141, 700, 75, 67, 989, 4800, 1980): ("h200-sxm",),
    GpuSpec("h200-nvl", 141, 600, 70, 60.3, 835.5, 4800, 1785): (),
    # The 120 and 480 GB are the Grace CPU's memory. Unconfirmed: tensor and bandwidth, and the
    # power of all but the first.
    GpuSpec("gh200-480gb", 96, 900, 85, 67, 989, 4000, 1980): ("gh200",),
    GpuSpec("gh200-120gb", 96, 900, 85, 67, 989, 4000, 1980): (),
    GpuSpec("gh200-144g-hbm3e", 144, 900, 90, 67, 989, 4900, 1980): (),
    GpuSpec("b200", 180, 1000, 140, 80, 2250, 8000, 1965): (),
    GpuSpec("gb200", 186, 1200, 165, 80, 2500, 8000, 2062): (),  # unconfirmed: FP32
    GpuSpec("b300", 270, 1100, 160, 77, 2464, 7672, 2032): (),
    GpuSpec("gb300", 279, 1400, 200, 80, 2500, 8000, 2070): (),  # unconfirmed: speeds, clock
    # Workstation
    GpuSpec("quadro-rtx5000", 16, 230, 15, 11.2, 89.2, 448, 1815): (),
    GpuSpec("rtx6000", 24, 260, 20, 16.3, 130.5, 672, 1770): ("Quadro RTX 6000",),
    GpuSpec("quadro-rtx8000", 48, 260, 20, 16.3, 130.5, 672, 1770): ("rtx8000",),
    GpuSpec("rtx-a4000", 16, 140, 15, 19.2, 76.7, 448, 1560): ("a4000",),
    GpuSpec("rtx-a4500", 20, 200, 18, 23.7, 94.6, 640, 1650): ("a4500",),
    GpuSpec("rtx-a5000", 24, 230, 18, 27.8, 111.1, 768, 1695): ("a5000",),
    GpuSpec("rtx-a6000", 48, 300, 22, 38.7, 154.8, 768, 1800): ("a6000",),
    GpuSpec("rtx4000-ada", 20, 130, 12, 26.7, 106.9, 360, 2175): (),
    GpuSpec("rtx5000-ada", 32, 250, 20, 65.3, 261.1, 576, 2550): (),
    GpuSpec("rtx6000-ada", 48, 300, 25, 91.1, 364, 960, 2505): ("RTX 6000 Ada Generation",),
    GpuSpec("rtx-pro6000-maxq", 96, 300, 20, 110.1, 439, 1792, 2280): (
        "RTX PRO 6000 Blackwell Max-Q Workstation Edition",
    ),
    # Desktop
    GpuSpec("gtx1080ti", 11, 250, 12, 11.34, None, 484, 1582): (),
    GpuSpec("titan-xp", 12, 250, 12, 12.15, None, 548, 1582): (),
    GpuSpec("titan-v", 12, 250, 25, 14.9, 110, 653, 1455): (),
    GpuSpec("titan-rtx", 24, 280, 15, 16.3, 130.5, 672, 1770): (),
    GpuSpec("rtx2080ti", 11, 250, 15, 13.45, 107.6, 616, 1545): (),
    GpuSpec("rtx3070", 8, 220, 15, 20.3, 81.3, 448, 1725): (),
    GpuSpec("rtx3080", 10, 320, 20, 29.8, 119, 760, 1710): (),
    GpuSpec("rtx3080ti", 12, 350, 25, 34.1, 136.4, 912, 1665): (),
    GpuSpec("rtx3090", 24, 350, 25, 35.6, 142.7, 936, 1695): (),
    GpuSpec("rtx3090ti", 24, 450, 25, 40, 160, 1008, 1860): (),
    GpuSpec("rtx4070ti", 12, 285, 12, 40.1, 160.4, 504, 2610): (),
    GpuSpec("rtx4080", 16, 320, 15, 48.7, 195, 717, 2505): (),
    GpuSpec("rtx4090", 24, 450, 20, 82.6, 330, 1008, 2520): (),
    GpuSpec("rtx5080", 16, 360, 18, 56.3, 225.1, 960, 2617): (),
    GpuSpec("rtx5090", 32, 575, 30, 104.8, 419, 1792, 2407): (),
    # No source confirmed the tensor throughput of these. It is FP32 times the ratio of their
    # generation's other cards. The 3060, 4060 Ti and 5060 Ti also come with 8 GB.
    GpuSpec("quadro-rtx4000", 8, 160, 10, 7.1, 57, 416, 1545): (),
    GpuSpec("rtx-a2000", 6, 70, 8, 8, 32, 288, 1200): (),
    GpuSpec("rtx-a2000-12gb", 12, 70, 8, 8, 32, 288, 1200): (),
    GpuSpec("rtx-a5500", 24, 230, 18, 34.1, 136, 768, 1665): (),
    GpuSpec("rtx2000-ada", 16, 70, 8, 12, 48, 256, 2130): (),
    GpuSpec("rtx4000-sff-ada", 20, 70, 8, 19.2, 77, 280, 1560): (),
    GpuSpec("rtx4500-ada", 24, 210, 15, 39.6, 158, 432, 2580): (),
    GpuSpec("rtx5880-ada", 48, 285, 22, 69.3, 277, 864, 2460): (),
    GpuSpec("rtx-pro4000-blackwell", 24, 140, 12, 36.8, 147, 672, 2055): (),
    GpuSpec("rtx-pro4500-blackwell", 32, 200, 15, 50.5, 202, 896, 2407): (),
    GpuSpec("rtx-pro5000-blackwell", 48, 300, 18, 66.9, 268, 1344, 2377): (),
    GpuSpec("rtx-pro6000-blackwell-workstation-edition", 96, 600, 25, 126, 504, 1792, 2617): (),
    GpuSpec("rtx-pro6000-blackwell-server-edition", 96, 600, 35, 126, 504, 1792, 2617): (),
    GpuSpec("gtx1080", 8, 180, 8, 8.87, None, 320, 1733): (),
    GpuSpec("rtx2080", 8, 215, 12, 10.1, 81, 448, 1710): (),
    GpuSpec("rtx2080-super", 8, 250, 15, 11.2, 89, 496, 1815): (),
    GpuSpec("rtx3060", 12, 170, 12, 12.7, 51, 360, 1777): (),
    GpuSpec("rtx3060ti", 8, 200, 14, 16.2, 65, 448, 1665): (),
    GpuSpec("rtx3070ti", 8, 290, 15, 21.8, 87, 608, 1770): (),
    GpuSpec("rtx4060", 8, 115, 10, 15.1, 60, 272, 2460): (),
    GpuSpec("rtx4060ti", 16, 165, 10, 22.1, 88, 288, 2535): (),
    GpuSpec("rtx4070", 12, 200, 12, 29.2, 117, 504, 2475): (),
    GpuSpec("rtx4070-super", 12, 220, 12, 35.5, 142, 504, 2475): (),
    GpuSpec("rtx4070ti-super", 16, 285, 14, 44.1, 176, 672, 2610): (),
    GpuSpec("rtx4080-super", 16, 320, 18, 52.2, 209, 736, 2550): (),
    GpuSpec("rtx4090-d", 24, 425, 20, 73.5, 294, 1008, 2520): (),
    GpuSpec("rtx5060ti", 16, 180, 10, 23.7, 95, 448, 2572): (),
    GpuSpec("rtx5070", 12, 250, 14, 30.9, 123, 672, 2512): (),
    GpuSpec("rtx5070ti", 16, 300, 16, 43.9, 176, 896, 2452): (),
    GpuSpec("rtx5090-d", 32, 575, 30, 104.8, 419, 1792, 2407): (),
    GpuSpec("rtx5090-d-v2", 24, 575, 30, 104.8, 419, 1344, 2407): (),
}

SPECS: tuple[GpuSpec, ...] = tuple(CARDS)
