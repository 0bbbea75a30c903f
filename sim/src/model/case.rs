//! Descriptions of models, which a search can shrink and a trace can store.

use super::Model;

/// A description from which a [`Model`] is built, and of which there are smaller versions to try when it fails.
pub trait Case: Clone + Send + Sync {
    /// Builds the model.
    fn model(&self) -> Model;

    /// Smaller cases, the smallest first.
    fn smaller(&self) -> Vec<Self>;

    /// What a trace file must hold for this case to be built again.
    fn to_json(&self) -> serde_json::Value;
}

/// Sizes below `size` that are worth trying, smallest first.
fn list_smaller_sizes(size: usize) -> impl Iterator<Item = usize> {
    let mut sizes = vec![1, 2, 3, size / 8, size / 2, size.saturating_sub(1)];
    sizes.sort_unstable();
    sizes.dedup();
    sizes.into_iter().filter(move |smaller| (1..size).contains(smaller))
}

impl Case for Model {
    fn model(&self) -> Model {
        self.clone()
    }

    fn smaller(&self) -> Vec<Self> {
        let mut models: Vec<Self> =
            list_smaller_sizes(self.inputs).map(|inputs| Self { inputs, ..self.clone() }).collect();
        for (index, role) in self.roles.iter().enumerate() {
            models.extend(list_smaller_sizes(role.count).map(|count| {
                let mut model = self.clone();
                model.roles[index].count = count;
                model
            }));
        }
        // With fewer workers, a rule that something gets done could fail for that reason alone.
        models.retain(|_| !self.has_initial_pending_work());
        models
    }

    fn to_json(&self) -> serde_json::Value {
        let counts: Vec<usize> = self.roles.iter().map(|role| role.count).collect();
        serde_json::json!({ "model": self.name, "counts": counts, "inputs": self.inputs })
    }
}

impl Model {
    /// This model at the size that [`Case::to_json`] recorded.
    pub(crate) fn resize(&self, json: &serde_json::Value) -> Option<Self> {
        let size = |value: &serde_json::Value, max_size: usize| {
            Some(value.as_u64()? as usize).filter(|&size| size <= max_size)
        };
        let mut model = Self { inputs: size(&json["inputs"], self.inputs)?, ..self.clone() };
        for (index, role) in model.roles.iter_mut().enumerate() {
            role.count = size(&json["counts"][index], role.count)?;
        }
        (json["model"] == self.name.as_str()).then_some(model)
    }
}
