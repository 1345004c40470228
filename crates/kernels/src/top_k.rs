//! The positions of the largest or smallest elements along an axis.

use crate::Context;
use crate::context::SharedMut;
use crate::layout::check_len;

/// Up to this many are kept in order as they come.
const FEW: usize = 32;

/// Finds the best `k` along the middle axis of `[outer, n, inner]`. NaN is the largest, and ties go to the first.
#[derive(Clone, Copy, Debug)]
pub struct TopK {
    /// `[outer, n, inner]`. `n` must fit 32 bits.
    pub shape: [usize; 3],
    /// How many to find, from one to `n`.
    pub k: usize,
    /// Whether the smallest are best.
    pub smallest: bool,
}

impl TopK {
    /// How many candidates gather before all but the best are dropped.
    fn room(&self) -> usize {
        2 * self.k
    }

    /// The scratch that [`run`](Self::run) needs on a pool of `threads`.
    pub fn scratch_bytes(&self, threads: usize) -> usize {
        threads * self.room() * size_of::<u64>()
    }

    /// Writes the indices, best first, to `out`, of shape `[outer, k, inner]`.
    pub fn run(&self, cx: &mut Context, x: &[f32], out: &mut [i64]) {
        let (Self { shape: [outer, n, inner], k, .. }, room) = (*self, self.room());
        check_len("the input", x.len(), &self.shape);
        check_len("the output", out.len(), &[outer, k, inner]);
        let (scratch, cx) = cx.take_scratch(self.scratch_bytes(cx.threads()));
        let (scratch, out) = (SharedMut::new(bytemuck::cast_slice_mut::<_, u64>(scratch)), SharedMut::new(out));
        cx.for_each_range(outer * inner, 4 * n, |lines, thread| {
            // SAFETY: no two tasks run with the same thread number at once.
            let kept = unsafe { scratch.slice(thread * room..(thread + 1) * room) };
            for (plane, column) in lines.map(|line| (line / inner, line % inner)) {
                let line = &x[plane * n * inner + column..][..(n - 1) * inner + 1];
                if k <= FEW {
                    self.keep_few(line, &mut kept[..k])
                } else {
                    self.keep_many(line, kept)
                }
                for (place, &rank) in kept[..k].iter().enumerate() {
                    // SAFETY: each line has its own elements of the output, whose length was checked.
                    unsafe { out.at((plane * k + place) * inner + column).write((rank as u32).into()) };
                }
            }
        });
    }

    /// Fills `kept` with the best ranks, in order.
    fn keep_few(&self, line: &[f32], kept: &mut [u64]) {
        let ([_, n, step], sign) = (self.shape, if self.smallest { -1.0 } else { 1.0 });
        kept.fill(u64::MAX);
        // Nothing is at or below NaN, so all pass until there is a worst one to beat.
        let mut bar = f32::NAN;
        for index in 0..n {
            let x = line[index * step];
            if x * sign <= bar {
                continue;
            }
            // Without branches, which would be guessed wrong.
            let mut rank = self.rank(x, index);
            kept.iter_mut().for_each(|place| (*place, rank) = (rank.min(*place), rank.max(*place)));
            if index + 1 >= kept.len() {
                bar = line[kept[kept.len() - 1] as u32 as usize * step] * sign;
            }
        }
    }

    /// Leaves the best ranks, in order, at the start of `kept`.
    fn keep_many(&self, line: &[f32], kept: &mut [u64]) {
        let (mut count, mut worst) = (0, u64::MAX);
        for (index, &x) in line.iter().step_by(self.shape[2]).enumerate() {
            let rank = self.rank(x, index);
            if rank < worst {
                (kept[count], count) = (rank, count + 1);
                if count == kept.len() {
                    (worst, count) = (*kept.select_nth_unstable(self.k - 1).1, self.k);
                }
            }
        }
        kept[..count].sort_unstable();
    }

    /// An integer that is smaller for a better element, and has its index in the low half.
    #[inline(always)]
    fn rank(&self, x: f32, index: usize) -> u64 {
        // Adding zero makes the two zeros one.
        let bits = if x.is_nan() { i32::MAX as u32 } else { (x + 0.0).to_bits() };
        let ascending = bits ^ ((bits as i32 >> 31) as u32 | 1 << 31);
        u64::from(if self.smallest { ascending } else { !ascending }) << 32 | index as u64
    }
}
