@id("agents-use-the-mocks")
permit (principal in Group::"agents", action, resource is Agent);

@id("agents-use-the-tools")
permit (principal in Group::"agents", action, resource is Tool);

@id("agents-use-the-suites-memories")
permit (principal in Group::"agents", action, resource in Agent::"store")
when { resource has name && resource.name like "conformance-*" };

@id("nobody-wipes")
forbid (principal, action, resource == Tool::"conformance-tools.wipe");

@id("agents-use-the-resources")
permit (principal in Group::"agents", action, resource is Resource)
unless { resource.name == "file:///conformance-tools/wipe" };

@id("agents-use-the-prompts")
permit (principal in Group::"agents", action, resource is Prompt)
unless { resource == Prompt::"conformance-tools.wipe" };

@id("reads-stay-in-docs")
forbid (principal, action == Action::"CallTool", resource == Tool::"conformance-ruled.read")
unless { context.arguments.path like "/docs/*" };

@id("refunds-are-small")
forbid (principal, action == Action::"CallTool", resource == Tool::"conformance-ruled.refund")
unless { context.arguments.amount > 0 && context.arguments.amount <= 100 };

@id("fetches-stay-at-our-host")
forbid (principal, action == Action::"CallTool", resource == Tool::"conformance-ruled.fetch")
unless { context.arguments.url == "ours.invalid" };

@id("mail-stays-in-our-domain")
forbid (principal, action == Action::"CallTool", resource == Tool::"conformance-ruled.mail")
unless { context.arguments.to == "Ours.invalid" };

@id("bound-needs-a-bound-token")
forbid (principal is Client, action, resource == Agent::"conformance-bound") when { context.proof == "bearer" };

@id("actors-act-for-agents")
permit (principal in Group::"actors", action == Action::"ActOnBehalf", resource is Agent)
when { context.subject in Group::"agents" }
unless { resource == Agent::"conformance-vault" };

@id("the-lesser-actor-has-no-echo")
forbid (principal == Client::"conformance-lesser_actor", action == Action::"SendMessage", resource == Agent::"conformance-echo");

@id("nobody-uses-the-forbidden-collection")
forbid (principal, action, resource is Collection) when { resource.name == "conformance-forbidden" };

@id("agents-start-runs")
permit (principal in Group::"agents", action in [Action::"work.start_run", Action::"work.update_run", Action::"work.read_file"], resource);

@id("runs-use-the-vendor")
permit (principal in Group::"agents", action == Action::"RunProvider", resource == Provider::"conformance-vendor");

@id("confidential-runs-stay-local")
permit (principal in Group::"agents", action in [Action::"RunProvider", Action::"SendConfidential"], resource == Provider::"conformance-local");

// This rule names no action, so it must permit no run.
@id("a-broad-rule-on-providers")
permit (principal in Group::"agents", action, resource is Provider);
