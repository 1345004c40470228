//! Running a kernel does not allocate. This is a program of its own, because it replaces the allocator.

use porcini_kernels::*;

#[test]
fn kernels_do_not_allocate() {
    let (threads, mut scratch) = (ThreadPool::new(2), AlignedBuffer::zeroed(1 << 20));
    let cx = &mut Context::new(Isa::detect(), &threads, &mut scratch);
    let (x, out) = (&vec![1.0; 256 * 256][..], &mut vec![0.0; 256 * 256][..]);
    let bytes: &[u8] = bytemuck::cast_slice(x);

    let mut b = ProgramBuilder::new();
    let (y, gate) = (b.input(0), b.input(1));
    let y = b.binary(BinaryOp::Mul, y, gate);
    let program = &b.finish(y).unwrap();
    let inputs = [
        Input { data: Data::F32(x), shape: &[4, 8, 8, 256], strides: None },
        Input { data: Data::F32(&x[..1024]), shape: &[4, 1, 1, 256], strides: None },
    ];
    let tail = Tail { program, inputs: &[TailInput::PerColumn(&x[..256])] };
    let epilogue = &Epilogue { tail: Some(tail), ..Epilogue::default() };
    let dense = Dense::new(cx, bytes, [256, 256], [256, 1], Exactness::Direct);
    let convs = [16, 64, 256].map(|groups| {
        let shape = ConvShape { in_channels: 256, out_channels: 256, groups, kernel: &[3, 3] };
        Conv::new(cx, shape, &bytes[..256 * 256 / groups * 9 * 4], &ConvUse::DIRECT)
    });
    let axis = WindowAxis { input: 16, output: 16, kernel: 3, stride: 1, dilation: 1, pad_before: 1, pad_after: 1 };
    let window = &Window::new(1, &[axis; 2]);
    let matmul = MatMul { a_batch: &[4], b_batch: &[], m: 64, k: 256, n: 256, transpose_a: false, transpose_b: true };
    let copy = StridedCopy {
        element_size: 4,
        dims: &[256, 256],
        src_offset: 0,
        src_strides: &[1, 256],
        dst_offset: 0,
        dst_strides: &[256, 1],
    };
    let attention = Attention {
        batch: 1,
        heads: 4,
        kv_heads: 4,
        queries: 256,
        keys: 256,
        cached: 0,
        head_size: 64,
        value_size: 64,
        scale: 0.125,
        zero_masked_rows: false,
        exactness: Exactness::Direct,
    };
    let strides = [0, 64, 256];
    threads.run(2, |_, _| ());

    let allocations = allocation_counter::measure(|| {
        dense.run(cx, 256, Rows::new(x, 256), epilogue, RowsMut::new(out, 256)).unwrap();
        convs.iter().for_each(|conv| conv.run(cx, window, x, epilogue, RowsMut::new(out, 256)).unwrap());
        pool(cx, Pooling::Max, window, 256, x, out);
        program.run(cx, &inputs, &[4, 8, 8, 256], Output::F32(out));
        matmul.run(cx, x, x, out);
        attention.run(
            cx,
            Heads { data: x, strides },
            [[Heads { data: x, strides }; 2]; 2],
            None,
            Heads { data: out, strides },
        );
        softmax(cx, [256, 256, 1], x, out);
        reduce(cx, Reduction::Mean, [1, 256, 256], x, &mut out[..256]);
        copy.run(cx, bytes, bytemuck::cast_slice_mut(out));
    });
    assert_eq!(allocations.count_total, 0);
}
