/*
 * Copies and reductions with several sources and targets. They give the same bits as mc/cpu's. Each
 * thread reads its part of all sources before it writes, so a target may be one of them.
 */
#include "components/mc/cuda/launch.h"
#include "ucc/api/uccx.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>
#include <string.h>

#define INLINE __device__ __forceinline__

namespace
{

struct alignas(LAUNCH_PACK_BYTES) Pack {
    uint32_t words[4];
};

__device__ __noinline__ Pack load_part(const char *from, unsigned bytes)
{
    Pack pack = {};
    if (bytes == sizeof(Pack) && (uintptr_t)from % 4 == 0) {
#pragma unroll
        for (unsigned i = 0; i < 4; i++) {
            pack.words[i] = ((const uint32_t *)from)[i];
        }
        return pack;
    }
#pragma unroll
    for (unsigned i = 0; i < sizeof(Pack); i++) {
        pack.words[i / 4] |= i < bytes ? (uint32_t)(uint8_t)from[i] << i % 4 * 8 : 0;
    }
    return pack;
}

__device__ __noinline__ void store_part(char *to, Pack pack, unsigned bytes)
{
    if (bytes == sizeof(Pack) && (uintptr_t)to % 4 == 0) {
#pragma unroll
        for (unsigned i = 0; i < 4; i++) {
            ((uint32_t *)to)[i] = pack.words[i];
        }
        return;
    }
#pragma unroll
    for (unsigned i = 0; i < sizeof(Pack); i++) {
        if (i < bytes) {
            to[i] = (char)(pack.words[i / 4] >> i % 4 * 8);
        }
    }
}

/* One thread's place in a job: a whole aligned pack, or else an unaligned or a last short one. */
template <bool whole> struct Place {
    uint64_t at;
    unsigned bytes;

    INLINE Pack load(const char *base) const
    {
        return whole ? *(const Pack *)(base + at) : load_part(base + at, bytes);
    }

    INLINE void store(char *base, Pack pack) const
    {
        if (whole) {
            *(Pack *)(base + at) = pack;
        } else {
            store_part(base + at, pack, bytes);
        }
    }
};

/* A launch's number, and in the low bits what its first block has read. */
enum : unsigned { READING, ALLOWED, VETOED, DECISIONS = 4 };
__device__ unsigned long long decisions[256];

/* Reads of one word of host memory queue up, at a microsecond each; so one block reads for all. */
__device__ __noinline__ bool read_veto(const volatile uint32_t *veto, unsigned long long number)
{
    unsigned long long *decision = &decisions[number % 256], mine = number * DECISIONS;
    unsigned long long seen = atomicMax(decision, mine + READING);

    while (seen == mine + READING) {
        seen = *(volatile unsigned long long *)decision;
    }
    if (seen / DECISIONS == number) {
        return seen == mine + VETOED;
    }
    bool vetoed = *veto != 0;
    atomicMax(decision, mine + (vetoed ? VETOED : ALLOWED));
    return vetoed;
}

INLINE bool vetoed(const launch_t &launch)
{
    const bool alone = gridDim.x * gridDim.y == 1;
    return launch.veto &&
           __syncthreads_or(threadIdx.x == 0 &&
                            (alone ? *launch.veto != 0 : read_veto(launch.veto, launch.number)));
}

template <typename Work> INLINE void run(const launch_t &launch)
{
    const launch_job_t &job = launch.jobs[blockIdx.y];
    const uint64_t stride = (uint64_t)gridDim.x * LAUNCH_THREADS * sizeof(Pack);
    const uint64_t whole_bytes = job.aligned ? job.bytes / sizeof(Pack) * sizeof(Pack) : 0;
    uint64_t at = (uint64_t)blockIdx.x * LAUNCH_THREADS * sizeof(Pack);

    if (at >= job.bytes || vetoed(launch)) {
        return;
    }
    for (at += threadIdx.x * sizeof(Pack); at < whole_bytes; at += stride) {
        Work::step(launch, job, Place<true>{at, sizeof(Pack)});
    }
    for (; at < job.bytes; at += stride) {
        uint64_t left = job.bytes - at;
        Work::step(launch, job,
                   Place<false>{at, (unsigned)(left < sizeof(Pack) ? left : sizeof(Pack))});
    }
}

struct Copy {
    template <typename P>
    static INLINE void step(const launch_t &launch, const launch_job_t &job, P place)
    {
        Pack pack = place.load(launch.pointers[job.first]);
        if (job.n_sources == 2) {
            Pack other = place.load(launch.pointers[job.first + 1]);
            place.store(launch.pointers[job.first + 2], pack);
            place.store(launch.pointers[job.first + 3], other);
            return;
        }
#pragma unroll 1
        for (unsigned t = 1; t <= job.n_targets; t++) {
            place.store(launch.pointers[job.first + t], pack);
        }
    }
};

#define EACH(statement)                                                                            \
    _Pragma("unroll") for (unsigned i = 0; i < N; i++)                                             \
    {                                                                                              \
        statement;                                                                                 \
    }
#define CASE(op, expression)                                                                       \
    case UCC_OP_##op:                                                                              \
        EACH(a[i] = (expression))                                                                  \
        break

/* A number type widens Elements to Totals, combines those, and finishes them as Elements. */
template <typename T, typename Wide, typename Unsigned> struct Integer {
    using Element = T;
    using Total = Wide; /* so that an average's sum does not wrap */

    static INLINE Wide widen(T element)
    {
        return element;
    }

    template <unsigned N> static INLINE void combine(unsigned op, Wide (&a)[N], const Wide (&b)[N])
    {
        switch (op) {
            CASE(SUM, (Wide)((Unsigned)a[i] + (Unsigned)b[i]));
            // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 is a number
            CASE(PROD, (T)((Unsigned)a[i] * (Unsigned)b[i]));
            CASE(MIN, b[i] < a[i] ? b[i] : a[i]);
            CASE(MAX, b[i] > a[i] ? b[i] : a[i]);
            CASE(LAND, a[i] && b[i]);
            CASE(LOR, a[i] || b[i]);
            CASE(LXOR, !a[i] != !b[i]);
            CASE(BAND, a[i] & b[i]);
            CASE(BOR, a[i] | b[i]);
            CASE(BXOR, a[i] ^ b[i]);
        }
    }

    static __device__ __noinline__ Wide divide(Wide total, unsigned divisor)
    {
        return total / (Wide)divisor;
    }

    static INLINE T finish(unsigned op, Wide total)
    {
        return op == UCC_OP_LAND || op == UCC_OP_LOR || op == UCC_OP_LXOR ? total != 0 : (T)total;
    }
};

template <typename To, typename From> INLINE To bits_as(From from)
{
    To to;
    memcpy((void *)&to, &from, sizeof(to));
    return to;
}

template <typename T, typename Real, typename Bits, Bits default_nan> struct Float {
    using Element = T;
    using Total = Real;

    static INLINE Real widen(T element)
    {
        return (Real)element;
    }

    template <unsigned N> static INLINE void combine(unsigned op, Real (&a)[N], const Real (&b)[N])
    {
        switch (op) {
            CASE(SUM, a[i] + b[i]);
            CASE(PROD, a[i] * b[i]);
            CASE(MIN, isnan(b[i]) || b[i] < a[i] || (b[i] == a[i] && signbit(b[i])) ? b[i] : a[i]);
            CASE(MAX, isnan(b[i]) || b[i] > a[i] || (b[i] == a[i] && signbit(a[i])) ? b[i] : a[i]);
        }
    }

    static __device__ __noinline__ Real divide(Real total, unsigned divisor)
    {
        return total / (Real)divisor;
    }

    static INLINE T finish(unsigned, Real total)
    {
        return isnan(total) ? bits_as<T>(default_nan) : (T)total;
    }
};

template <typename Part> struct Complex {
    struct Element {
        typename Part::Total re, im;
    };
    using Total = Element;

    static INLINE Total widen(Element element)
    {
        return element;
    }

    template <unsigned N>
    static INLINE void combine(unsigned op, Total (&a)[N], const Total (&b)[N])
    {
        switch (op) {
            CASE(SUM, (Total{a[i].re + b[i].re, a[i].im + b[i].im}));
            CASE(PROD, (Total{a[i].re * b[i].re - a[i].im * b[i].im,
                              a[i].re * b[i].im + a[i].im * b[i].re}));
        }
    }

    static INLINE Total divide(Total total, unsigned divisor)
    {
        return {Part::divide(total.re, divisor), Part::divide(total.im, divisor)};
    }

    static INLINE Element finish(unsigned op, Total total)
    {
        return {Part::finish(op, total.re), Part::finish(op, total.im)};
    }
};

template <typename T> struct Pair {
    using Element = T;
    using Total = T;

    static INLINE T widen(T element)
    {
        return element;
    }

    /* A NaN beats any number. */
    static INLINE bool beats(unsigned op, T a, T b)
    {
        return (op == UCC_OP_MINLOC ? a.value < b.value : a.value > b.value) ||
               (a.value != a.value && b.value == b.value);
    }

    template <unsigned N> static INLINE void combine(unsigned op, T (&a)[N], const T (&b)[N])
    {
        EACH(bool tie_won = !beats(op, a[i], b[i]) && b[i].index < a[i].index;
             a[i] = beats(op, b[i], a[i]) || tie_won ? b[i] : a[i])
    }

    static INLINE T divide(T total, unsigned)
    {
        return total;
    }

    static INLINE T finish(unsigned, T total)
    {
        return total;
    }
};

template <typename Number> struct Reduce {
    static constexpr unsigned N = sizeof(Pack) / sizeof(typename Number::Element);
    using Total = typename Number::Total;
    struct Elements {
        typename Number::Element at[N];
    };

    static INLINE void widen(Total (&totals)[N], Pack pack)
    {
        Elements elements = bits_as<Elements>(pack);
        EACH(totals[i] = Number::widen(elements.at[i]))
    }

    /* Loads run two sources ahead of the arithmetic, so that several are in flight. */
    template <typename P>
    static INLINE void step(const launch_t &launch, const launch_job_t &job, P place)
    {
        const unsigned end = job.first + job.n_sources;
        Pack first = place.load(launch.pointers[job.first]), next = {}, after = {};
        Total totals[N], operands[N];

        if (job.n_sources > 1) {
            next = place.load(launch.pointers[job.first + 1]);
        }
        if (job.n_sources > 2) {
            after = place.load(launch.pointers[job.first + 2]);
        }
        widen(totals, first);
#pragma unroll 1
        for (unsigned s = job.first + 1; s < end; s++) {
            widen(operands, next);
            Number::combine(launch.op, totals, operands);
            next = after;
            if (s + 2 < end) {
                after = place.load(launch.pointers[s + 2]);
            }
        }
        if (launch.divisor != 1) {
            EACH(totals[i] = Number::divide(totals[i], launch.divisor))
        }
        Elements results;
        EACH(results.at[i] = Number::finish(launch.op, totals[i]))
#pragma unroll 1
        for (unsigned t = end; t < end + job.n_targets; t++) {
            place.store(launch.pointers[t], bits_as<Pack>(results));
        }
    }
};

using Float32 = Float<float, float, uint32_t, 0x7fc00000>;
using Float64 = Float<double, double, uint64_t, 0x7ff8000000000000>;
using uint128_t = unsigned __int128;

} // namespace

#define KERNEL(name, ...)                                                                          \
    extern "C" __global__ void __launch_bounds__(LAUNCH_THREADS)                                   \
        name(const __grid_constant__ launch_t launch)                                              \
    {                                                                                              \
        run<__VA_ARGS__>(launch);                                                                  \
    }

/* A graph repeats a launch under one number, so this comes first, and the veto is read afresh. */
extern "C" __global__ void forget_veto(const __grid_constant__ launch_t launch)
{
    decisions[launch.number % 256] = 0;
}

/* The C side finds these by the names in datatype_info. */
KERNEL(copy_bytes, Copy)
KERNEL(reduce_int8, Reduce<Integer<int8_t, int32_t, uint32_t>>)
KERNEL(reduce_int16, Reduce<Integer<int16_t, int32_t, uint32_t>>)
KERNEL(reduce_int32, Reduce<Integer<int32_t, int64_t, uint64_t>>)
KERNEL(reduce_int64, Reduce<Integer<int64_t, __int128, uint128_t>>)
KERNEL(reduce_int128, Reduce<Integer<__int128, __int128, uint128_t>>)
KERNEL(reduce_uint8, Reduce<Integer<uint8_t, uint32_t, uint32_t>>)
KERNEL(reduce_uint16, Reduce<Integer<uint16_t, uint32_t, uint32_t>>)
KERNEL(reduce_uint32, Reduce<Integer<uint32_t, uint64_t, uint64_t>>)
KERNEL(reduce_uint64, Reduce<Integer<uint64_t, uint128_t, uint128_t>>)
KERNEL(reduce_uint128, Reduce<Integer<uint128_t, uint128_t, uint128_t>>)
KERNEL(reduce_float16, Reduce<Float<__half, float, uint16_t, 0x7e00>>)
KERNEL(reduce_bfloat16, Reduce<Float<__nv_bfloat16, float, uint16_t, 0x7fc0>>)
KERNEL(reduce_float32, Reduce<Float32>)
KERNEL(reduce_float64, Reduce<Float64>)
KERNEL(reduce_float32_complex, Reduce<Complex<Float32>>)
KERNEL(reduce_float64_complex, Reduce<Complex<Float64>>)
KERNEL(reduce_int32_index, Reduce<Pair<uccx_int32_index_t>>)
KERNEL(reduce_int64_index, Reduce<Pair<uccx_int64_index_t>>)
KERNEL(reduce_float32_index, Reduce<Pair<uccx_float32_index_t>>)
KERNEL(reduce_float64_index, Reduce<Pair<uccx_float64_index_t>>)
