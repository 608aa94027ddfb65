//! What the fuzz targets share.

use arbitrary::{Arbitrary, Result, Unstructured};

/// Settings, and then as many steps as the input has bytes for. A plain `Vec` would be two steps
/// long on average.
#[derive(Debug)]
pub struct Script<Settings, Step> {
    pub settings: Settings,
    pub steps: Vec<Step>,
}

impl<'a, Settings: Arbitrary<'a>, Step: Arbitrary<'a>> Arbitrary<'a> for Script<Settings, Step> {
    fn arbitrary(input: &mut Unstructured<'a>) -> Result<Self> {
        let settings = input.arbitrary()?;
        let steps = std::iter::from_fn(|| (!input.is_empty()).then(|| input.arbitrary()));
        Ok(Self { settings, steps: steps.collect::<Result<_>>()? })
    }
}
