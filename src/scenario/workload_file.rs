//! Reads a scenario from a workload file, a driver file and the command's overrides.

use std::path::Path;

use super::Scenario;
use super::check::{Flaw, LOADS_MAX, Site, check_payload_bytes};
use super::driver_file::Driver;
use super::driver_file::{self, DRIVER_FIELDS, NEW_TOPIC_FIELDS};
use super::fields::{Field, Fields, Layers};
use super::load_fields::{self, LOAD_FIELDS};
use super::phase_fields::{self, TIMING_FIELDS};
use super::shape_fields::SHAPE_FIELDS;
use super::yaml::{self, Entry, Layout, Node, Place, Value, shown_key};
use crate::control::capacity::Slo;
use crate::error::{Error, Result};

const VERSION: usize = 1;
const SLOS_MAX: usize = 100;
const DEFAULT_LOAD_NAME: &str = "load";
const TOP_LEVEL_FIELDS: &[&[&str]] =
    &[&["name", "version", "loads", "slo"], LOAD_FIELDS, SHAPE_FIELDS, TIMING_FIELDS, DRIVER_FIELDS, NEW_TOPIC_FIELDS];

pub(crate) struct ScenarioFile {
    pub scenario: Scenario,
    pub slos: Vec<Slo>,
    pub driver: Driver,
}

impl ScenarioFile {
    /// Each of `overrides` is `FIELD=VALUE`, and replaces a top-level field of either file. The scenario has passed
    /// [`Scenario::check`].
    pub fn read(workload: &Path, driver: Option<&Path>, overrides: &[String]) -> Result<Self> {
        let workload_root = yaml::read(workload, "the workload file")?;
        let driver_root = driver.map(|path| yaml::read(path, "the driver file")).transpose()?;
        let overrides_root = parse_overrides(overrides)?;
        let workload_fields = Fields::new(&workload_root, "the workload file", TOP_LEVEL_FIELDS)?;
        let driver_fields = driver_root.as_ref().map(driver_fields).transpose()?;
        let overrides = Fields::new(&overrides_root, "--set", TOP_LEVEL_FIELDS)?;
        if let Some((entry, nearest)) = overrides.unknown().next() {
            let remedy = match nearest {
                Some(nearest) => format!("The nearest is {nearest}"),
                None => "Name a top-level field of a workload or driver file. Give a client setting with -X".to_owned(),
            };
            return Err(entry.place.error(format_args!("{} is not a field", shown_key(&entry.key)), remedy));
        }

        // These come first, since warnings about each field of a file of the wrong kind would hide the cause.
        let top =
            Layers { own: None, overrides: &overrides, driver: driver_fields.as_ref(), workload: &workload_fields };
        check_version(&top)?;
        driver_file::check_class(&top)?;
        let maps = || [&workload_fields, &overrides].into_iter().chain(&driver_fields);
        maps().try_for_each(Fields::warn_of_unknown)?;

        // The driver file's name is not the scenario's.
        let name = Layers { driver: None, ..top }.get("name");
        let driver = Driver::read(&top)?;
        let scenario = read_scenario(name, &top, workload)?;
        let slos = top.or("slo", Vec::new(), |field| {
            field.items(0..=SLOS_MAX)?.into_iter().map(|item| item.parse(str::parse::<Slo>)).collect()
        })?;
        maps().for_each(Fields::warn_of_unread);
        Ok(Self { scenario, slos, driver })
    }
}

fn driver_fields(root: &Node) -> Result<Fields<'_>> {
    let fields = Fields::new(root, "the driver file", &[DRIVER_FIELDS, NEW_TOPIC_FIELDS, &["name"]])?;
    let is_drivers = |entry: &Entry| DRIVER_FIELDS.contains(&&*entry.key) || NEW_TOPIC_FIELDS.contains(&&*entry.key);
    if matches!(&root.value, Value::Map(entries) if !entries.iter().any(is_drivers)) {
        let remedy = "Check the path. A driver file has fields such as replicationFactor and commonConfig";
        return Err(root.place.error("the driver file has none of a driver's fields", remedy));
    }
    Ok(fields)
}

/// A value is text as it stands, unless it begins as a list or a map does. An empty one unsets the field.
fn parse_overrides(overrides: &[String]) -> Result<Node> {
    let mut entries = Vec::<Entry>::new();
    for text in overrides {
        // The text is not repeated: it may be a secret with a slip in it.
        let (key, value) = text
            .split_once('=')
            .ok_or_else(|| Error::config("a --set option has no '='", "Write it as --set FIELD=VALUE"))?;
        let place = Place::new("--set");
        let node = match value.trim() {
            "" => Node { place: place.clone(), value: Value::Null },
            text if text.starts_with(['[', '{']) => yaml::parse(text, &place)?,
            text => Node { place: place.clone(), value: Value::Text(text.to_owned(), Layout::Inline) },
        };
        entries.retain(|entry| entry.key != key.trim());
        entries.push(Entry { key: key.trim().to_owned(), place, node });
    }
    Ok(Node { place: Place::new("--set"), value: Value::Map(entries) })
}

fn check_version(top: &Layers<'_>) -> Result<()> {
    let Some(field) = top.get("version") else { return Ok(()) };
    match field.parse(|text| text.parse().ok().filter(|version| *version > 0).ok_or("Write 1, or leave it out"))? {
        VERSION => Ok(()),
        version => {
            let cause = format_args!("the file is of version {version}, and this release reads version {VERSION}");
            Err(field.place.error(cause, "Use a newer oms-engine"))
        }
    }
}

fn read_scenario(name: Option<Field<'_>>, top: &Layers<'_>, workload: &Path) -> Result<Scenario> {
    let mut listed = Vec::new();
    for item in top.or("loads", Vec::new(), |field| field.items(1..=LOADS_MAX))? {
        let own = Fields::new(item.node, "a load", &[&["name"], LOAD_FIELDS, SHAPE_FIELDS, NEW_TOPIC_FIELDS])?;
        own.warn_of_unknown()?;
        listed.push(own);
    }
    let mut by_load = Vec::from_iter(listed.iter().map(|own| Layers { own: Some(own), ..*top }));
    if by_load.is_empty() {
        by_load.push(top.clone());
    }

    let mut loads = Vec::new();
    for fields in &by_load {
        let name = match fields.own.and_then(|own| own.get("name")) {
            Some(field) => field.text()?,
            None if by_load.len() == 1 => DEFAULT_LOAD_NAME,
            None => return Err(fields.place().error("the load has no name", "Give it one")),
        };
        loads.push(load_fields::read(name, fields, workload)?);
        // Checked as they come, so that memory does not fill before the error.
        check_payload_bytes(&loads).map_err(|flaw| fields.place().error(flaw.cause, flaw.remedy))?;
    }
    let (phases, phase_places): (Vec<_>, Vec<_>) = phase_fields::read(top, &loads)?.into_iter().unzip();
    for (index, fields) in by_load.iter().enumerate() {
        let has_rate_in_a_phase = phases.iter().any(|phase| matches!(phase.rates.get(index), Some(Some(_))));
        if fields.rank("producerRate").is_none() && !has_rate_in_a_phase {
            return Err(
                fields.missing("producerRate", "Give the records a second, or 0 to search for the highest rate")
            );
        }
    }

    let stem = workload.file_stem().unwrap_or_default().to_string_lossy();
    let scenario = Scenario { name: name.map_or(Ok(&*stem), Field::text)?.to_owned(), loads, phases };
    if let Err(Flaw { site, cause, remedy }) = scenario.find_flaw() {
        let place = match site {
            Site::Name => name.map(|field| field.place),
            Site::Loads => top.get("loads").map(|field| field.place),
            Site::Phases => top.get("phases").map(|field| field.place),
            Site::Load(index) => Some(by_load[index].place()),
            Site::LoadField(index, name) => by_load[index].get(name).map(|field| field.place),
            Site::Group(index, group) => {
                let groups = by_load[index].or("groups", Vec::new(), |field| field.items(0..=usize::MAX))?;
                groups.get(group).map(|item| item.place)
            }
            Site::Phase(index) => phase_places.get(index),
        };
        return Err(place.unwrap_or(top.place()).error(cause, remedy));
    }
    listed.iter().for_each(Fields::warn_of_unread);
    Ok(scenario)
}
