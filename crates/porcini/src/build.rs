//! Building a model from nothing.

use porcini_ir::Graph;
use porcini_ops::{Builder, Exprs, Site};
use porcini_tensor::Result;

use crate::{Model, Options};

impl Model {
    /// Compiles the graph that `build` describes.
    ///
    /// ```
    /// use porcini::{Model, Options, Tensor};
    ///
    /// let model = Model::build(&Options::default(), |b| {
    ///     let x = b.input("x", "f32[N,2]".parse()?);
    ///     let weight = b.parameter("weight", Tensor::new(&[2, 1], &[1.0f32, -1.0])?);
    ///     b.output("y", (x.matmul(weight) + 0.5).relu());
    ///     Ok(())
    /// })?;
    /// let outputs = model.run(&[("x", &Tensor::new(&[1, 2], &[3.0f32, 1.0])?)])?;
    /// assert_eq!(outputs["y"].item::<f64>()?, 2.5);
    /// # Ok::<(), porcini::Error>(())
    /// ```
    pub fn build(options: &Options, build: impl for<'b> FnOnce(&'b Builder<'b>) -> Result<()>) -> Result<Self> {
        let (mut graph, registry) = (Graph::default(), options.registry.clone().unwrap_or_default());
        Builder::edit(&mut graph, registry.ops(), Site::default(), |b| build(b).map(|()| Exprs::new()))?;
        graph.name_nodes();
        Self::from_graph(graph, &Options { registry: Some(registry), ..options.clone() })
    }
}
