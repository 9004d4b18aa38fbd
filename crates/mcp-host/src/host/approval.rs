//! Approves discovered servers, and tools and instructions that changed after pinning.

use super::owner::OwnerKey;
use super::registry::InstanceEntry;
use super::{Host, ServerStatus, UnapprovedInstructions, UnapprovedTool};
use crate::{HostError, ServerConfig};

impl Host {
    /// Approves a discovered server with the config in its [`status`](Self::status), and starts it.
    pub fn approve_server(&self, server: &ServerStatus) -> Result<(), HostError> {
        let shared = self.shared();
        shared.options.approvals.approve_server(&server.config)?;
        let registry = &mut *shared.registry();
        for id in registry.select_ids(|id| &*id.server == server.name()) {
            shared.check_start_allowed(registry, &id);
            if !shared.options.is_lazy(&server.config) {
                shared.start(registry, &id);
            }
        }
        Ok(())
    }

    /// The tools that are hidden because they were changed or added after
    /// [pinning](crate::HostBuilder::pin_tools). The host's own handle reports those of every user.
    #[doc(alias = "unapproved_tools")]
    pub fn held_tools(&self) -> Vec<UnapprovedTool> {
        self.collect_unapproved(|_, entry| entry.exposed.unapproved.clone())
    }

    /// The server instructions that are withheld because they changed after
    /// [pinning](crate::HostBuilder::pin_tools).
    #[doc(alias = "unapproved_instructions")]
    pub fn held_instructions(&self) -> Vec<UnapprovedInstructions> {
        self.collect_unapproved(|server, entry| {
            let texts = entry.exposed.unapproved_instructions.iter().cloned();
            texts.map(|text| UnapprovedInstructions { server: server.to_owned(), text }).collect()
        })
    }

    fn collect_unapproved<T: PartialEq>(
        &self,
        list: impl Fn(&str, &InstanceEntry) -> Vec<T>,
    ) -> Vec<T> {
        let mut all = Vec::new();
        for server in self.shared().registry().entries.values() {
            let own_key = server.id_for(&self.owner.key).key;
            let is_visible = |key: &OwnerKey| self.owner.key.is_host() || *key == own_key;
            for (_, entry) in server.instances.iter().filter(|(key, _)| is_visible(key)) {
                let mut items = list(&server.name, entry);
                items.retain(|item| !all.contains(item));
                all.extend(items);
            }
        }
        all
    }

    /// Approves exactly this definition of `tool`. If the server has changed it since, it remains
    /// unapproved.
    pub fn approve_tool(&self, tool: &UnapprovedTool) -> Result<(), HostError> {
        let approvals = &self.shared().options.approvals;
        self.update_pins(&tool.server, |config| approvals.pin_tool(config, &tool.definition))
    }

    /// Approves exactly this text of a server's instructions.
    pub fn approve_instructions(&self, held: &UnapprovedInstructions) -> Result<(), HostError> {
        let approvals = &self.shared().options.approvals;
        self.update_pins(&held.server, |config| approvals.approve_instructions(config, &held.text))
    }

    fn update_pins(
        &self,
        server: &str,
        update: impl FnOnce(&ServerConfig) -> Result<(), HostError>,
    ) -> Result<(), HostError> {
        update(&self.status(server).ok_or_else(|| HostError::not_found("server", server))?.config)?;
        let registry = &mut *self.shared().registry();
        for id in registry.select_ids(|id| &*id.server == server) {
            self.shared().refresh_exposed_tools(registry, &id);
        }
        Ok(())
    }
}
