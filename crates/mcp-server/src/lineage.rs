//! Tracks which values were derived from which, so that a change can be propagated to descendants.

use std::ops::Deref;
use std::sync::{Arc, Mutex, Weak};

use mcp_core::__private::lock;

/// A value in a derivation tree. Nodes refer to each other weakly, so none keeps another alive.
pub(crate) struct Node<T> {
    value: T,
    /// All ancestors, not only the parent, so that dropping an intermediate node breaks no link.
    ancestors: Vec<Weak<Self>>,
    /// All nodes of the tree. The lock also serializes derivation with propagation, so a new node
    /// cannot miss a concurrent change.
    tree: Arc<Mutex<Vec<Weak<Self>>>>,
}

impl<T> Node<T> {
    pub fn new_root(value: T) -> Arc<Self> {
        Arc::new_cyclic(|root| Self {
            value,
            ancestors: Vec::new(),
            tree: Arc::new(Mutex::new(vec![root.clone()])),
        })
    }

    /// Creates a child whose value is `copy` applied to this node's value.
    pub fn derive_child(self: &Arc<Self>, copy: impl FnOnce(&T) -> T) -> Arc<Self> {
        let is_alive = |node: &Weak<Self>| node.strong_count() > 0;
        let mut ancestors = self.ancestors.clone();
        ancestors.retain(is_alive);
        ancestors.push(Arc::downgrade(self));
        let mut nodes = lock(&self.tree);
        let child = Arc::new(Self { value: copy(&self.value), ancestors, tree: self.tree.clone() });
        nodes.retain(is_alive);
        nodes.push(Arc::downgrade(&child));
        child
    }

    /// Calls `visit` on this node's value and on that of each descendant, with the tree locked.
    pub fn visit_subtree(&self, mut visit: impl FnMut(&T)) {
        for node in lock(&self.tree).iter().filter_map(Weak::upgrade) {
            let is_descendant =
                node.ancestors.iter().any(|ancestor| std::ptr::eq(ancestor.as_ptr(), self));
            if is_descendant || std::ptr::eq(&*node, self) {
                visit(&node.value);
            }
        }
    }

    pub fn has_descendants(&self) -> bool {
        let mut node_count = 0;
        self.visit_subtree(|_| node_count += 1);
        node_count > 1
    }
}

impl<T> Deref for Node<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}
